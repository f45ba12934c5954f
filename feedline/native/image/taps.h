// Which source positions make each output position of a resize, along one axis.
#pragma once

#include <vector>

#include "image.h"

namespace feedline {

// The first four are OpenCV's. The others are Pillow's, which widen their filter when they shrink.
enum Interpolation { kNearest, kLinear, kCubic, kArea, kCentre, kFineLinear, kFineCubic, kLanczos, kInterpolations };

constexpr int kPlainBits = 11, kFineBits = 22;  // of the weights of `kLinear`, and of Pillow's

struct Axis {
  int size, to_size;
  int start, length;  // of the outputs that are wanted
  bool mirrored, is_vertical;
};

struct Taps {
  // `shrinking` says that neither axis grows.
  Taps(Axis axis, Interpolation interpolation, bool shrinking);

  int most = 0;           // taps for one output
  int low = 0, high = 0;  // all lie in [low, high), and positions here count from `low`

  // Each output reads `count` positions from `first` on, with `most` weights in fixed point.
  std::vector<int> first, count;
  std::vector<int32_t> weights;

  // For `kCubic` and `kArea`, it has `most` positions and weights of these instead.
  std::vector<int32_t> positions;
  std::vector<float> fractions;
};

}  // namespace feedline
