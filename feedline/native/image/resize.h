// Resizing uint8 images, in the arithmetic of OpenCV or of Pillow.
#pragma once

#include "taps.h"

namespace feedline {

struct Scaling {
  int height, width;
  Interpolation interpolation;
  bool down_first;  // Pillow's filters round between their two passes, so the order shows
};

// Makes one window of a resized image, mirrored if asked. Only `needs()` of the source is read.
class Resizer {
 public:
  Resizer(Extent from, Scaling scaling, Box window, bool mirrored);

  Box needs() const { return {rows_.low, columns_.low, rows_.high - rows_.low, columns_.high - columns_.low}; }

  // `source` is the part that `needs()` names.
  void run(const Pixels& source, uint8_t* out) const;

 private:
  void pick(const Pixels& source, uint8_t* out) const;
  void run_linear(const Pixels& source, uint8_t* out) const;
  void run_across_first(const Pixels& source, uint8_t* out) const;
  void run_down_first(const Pixels& source, uint8_t* out) const;
  void down_to(size_t y, const uint8_t* rows, size_t stride, size_t count, uint8_t* out) const;

  Scaling scaling_;
  bool shrinking_;
  Taps rows_, columns_;
};

}  // namespace feedline
