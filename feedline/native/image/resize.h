// Bilinear resizing in the fixed-point arithmetic of OpenCV or, with antialiasing, of Pillow.
#pragma once

#include <vector>

#include "image.h"

namespace feedline {

// For each output position along one axis: the source positions that it reads, and their weights.
struct Taps {
  std::vector<int> first, count;
  std::vector<int32_t> weights;  // `most` for each output
  int most = 0;
  int low = 0, high = 0;  // all taps lie in [low, high); `first` counts from `low`
};

// Makes one window of an image resized to some size, mirrored if asked. Only `needs()` of the source is read.
class Resizer {
 public:
  Resizer(int height, int width, int to_height, int to_width, Box window, bool mirror, bool antialias);

  Box needs() const { return {rows_.low, columns_.low, rows_.high - rows_.low, columns_.high - columns_.low}; }

  // `source` is the part that `needs()` names.
  void run(const Pixels& source, uint8_t* out) const;

 private:
  void run_plain(const Pixels& source, uint8_t* out) const;
  void run_antialiased(const Pixels& source, uint8_t* out) const;

  Taps rows_, columns_;
  bool antialias_;
};

}  // namespace feedline
