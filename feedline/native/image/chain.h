// A chain of edits, run on one uint8 image without a return to Python.
#pragma once

#include <optional>
#include <vector>

#include "resize.h"

namespace feedline {

// One change to an image, with everything drawn. ops/transforms/vision/edits.py makes them.
struct Edit {
  // With their numbers. A colour is three of them, of which an image that is not RGB takes the first.
  enum Kind {
    kCut,           // top, left, height, width, `Border`, colour
    kScale,         // the fields of `Scaling`
    kMirror,
    kUpend,
    kWarp,          // height, width, taps, colour, the 3x3 matrix from an output pixel to its place
    kBrightness,    // factor
    kContrast,      // factor
    kSaturation,    // factor
    kHue,           // share of a full turn
    kSharpness,     // factor
    kGrey,
    kSolarize,      // the lowest and the highest level that is inverted
    kPosterize,     // bits
    kTable,         // `bytes` has 256 levels, or that many for each channel
    kAutoContrast,  // cutoff; `bytes` has the levels to ignore
    kEqualize,      // whether as Pillow does
    kBlur,          // size and sigma across, and then down
    kPaint,         // top, left, height, width, colour
    kKinds
  };
  static constexpr int kMostNumbers = 15;

  Kind kind;
  double numbers[kMostNumbers];
  std::vector<uint8_t> bytes;
};

// Crops and mirrors beside a resize are folded into it, so that no pixel is made that a later crop drops.
class Chain {
 public:
  // Throws std::invalid_argument for an edit that does not fit the image that it would get.
  Chain(Extent from, const std::vector<Edit>& edits);

  Box needs() const { return stages_.front().needs; }
  Extent result() const { return result_; }

  // `source` is the part that `needs()` names. `resizing`, if given, grows by the CPU seconds spent on that.
  void run(Pixels source, uint8_t* out, double* resizing = nullptr) const;

 private:
  // Takes `needs` of the image, and either resizes it or applies `edit`. With neither it is only a crop.
  struct Stage {
    Box needs;
    Extent to;
    std::optional<Resizer> resizer;
    std::optional<Edit> edit;
  };
  struct Fold;

  void close(Fold& fold);
  void add(const Edit& edit, Fold& fold);

  std::vector<Stage> stages_;
  Extent result_;
};

// Memory that a thread keeps from one image to the next.
class Buffer {
 public:
  static constexpr size_t kSlack = 256, kKeptBytes = 64 << 20;

  uint8_t* room(size_t bytes) {
    if (bytes_.size() < bytes + kSlack || (bytes_.size() > kKeptBytes && bytes < kKeptBytes))
      bytes_ = std::vector<uint8_t>(bytes + kSlack);
    return bytes_.data();
  }

 private:
  std::vector<uint8_t> bytes_;
};

double thread_seconds();

}  // namespace feedline
