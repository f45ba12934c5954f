#include "taps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace feedline {
namespace {

void add_run(Taps& taps, int first, int count) { taps.first.push_back(first), taps.count.push_back(count); }

// At an edge, a column takes the whole weight; a row keeps both weights for the same row.
FEEDLINE_CLONES void fill_linear(Axis axis, double scale, int* __restrict firsts, int* __restrict counts,
                                 int32_t* __restrict weights) {
  const int start = axis.start + (axis.mirrored ? axis.length - 1 : 0), step = axis.mirrored ? -1 : 1,
            last = axis.size - 1;
  const int drops_fraction = !axis.is_vertical;
  const auto rounded = [](float share) { return int32_t(share * (1 << kPlainBits) + 12582912.f) - 12582912; };
  for (int i = 0; i < axis.length; ++i) {
    const float place = float((start + step * i + 0.5) * scale - 0.5);
    const int first = int(place) - (place < 0), edge = (first < 0) | (first >= last);
    const float fraction = (place - first) * (1 - (edge & drops_fraction));
    firsts[i] = std::min(std::max(first, 0), last), counts[i] = 2 - edge;
    weights[2 * i] = rounded(1.f - fraction), weights[2 * i + 1] = rounded(fraction);
  }
}

double sinc(double x) { return x == 0 ? 1 : std::sin(x * M_PI) / (x * M_PI); }

// A filter's height at a distance of 0 or more.
double height_of(Interpolation interpolation, double x) {
  if (interpolation == kFineLinear) return x < 1 ? 1 - x : 0;
  if (interpolation == kFineCubic) return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
  if (interpolation == kLanczos) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
  return x <= 1 ? (1.25 * x - 2.25) * x * x + 1 : ((-0.75 * x + 3.75) * x - 6) * x + 3;
}

double stretch_of(Axis axis) { return std::max(double(axis.size) / axis.to_size, 1.0); }
double reach_of(Axis axis, Interpolation interpolation) { return (interpolation - kFineLinear + 1) * stretch_of(axis); }

void add_fine(Taps& taps, Axis axis, Interpolation interpolation, int at, double* heights) {
  const double centre = (at + 0.5) * (double(axis.size) / axis.to_size), reach = reach_of(axis, interpolation);
  const int first = std::max(int(centre - reach + 0.5), 0), count = std::min(int(centre + reach + 0.5), axis.size) - first;
  const double narrowing = 1.0 / stretch_of(axis);
  double sum = 0;
  for (int k = 0; k < count; ++k) sum += heights[k] = height_of(interpolation, std::abs((first + k - centre + 0.5) * narrowing));
  add_run(taps, first, count);
  taps.weights.resize(taps.weights.size() + taps.most);
  int32_t* weights = &taps.weights[taps.weights.size() - taps.most];
  for (int k = 0; k < count; ++k) weights[k] = int32_t(std::copysign(0.5, heights[k]) + heights[k] / sum * (1 << kFineBits));
}

void add_fractions(Taps& taps, Axis axis, Interpolation interpolation, bool shrinking, double scale, int at, double* heights) {
  const double centre = (at + 0.5) * scale - 0.5;
  const int first = int(interpolation == kCubic ? std::floor(centre) - 1 : std::floor(at * scale));
  for (int k = 0; k < taps.most; ++k) {
    const double x = first + k;
    if (interpolation == kCubic) {
      heights[k] = height_of(kCubic, std::abs(x - centre));
    } else if (shrinking) {
      heights[k] = std::max(std::min(x + 1, (at + 1) * scale) - std::max(x, at * scale), 0.0);
    } else {
      const double spill = std::fmod(std::max((at + 1) - (first + 1) / scale, 0.0), 1);
      heights[k] = k ? spill : 1 - spill;
    }
    taps.positions.push_back(std::clamp(first + k, 0, axis.size - 1));
  }
  const double sum = std::accumulate(heights, heights + taps.most, 0.0);
  for (int k = 0; k < taps.most; ++k) taps.fractions.push_back(float(heights[k] / sum));
  const int low = std::clamp(first, 0, axis.size - 1);
  add_run(taps, low, taps.positions.back() + 1 - low);
}

// Pillow steps from centre to centre by adding, and the rounding of that decides where a centre lies on an edge.
std::vector<int> under_centres(Axis axis) {
  std::vector<int> found;
  const double step = double(axis.size) / axis.to_size;
  for (double centre = step * 0.5; int(found.size()) < axis.start + axis.length; centre += step) found.push_back(int(centre));
  return found;
}

}  // namespace

Taps::Taps(Axis axis, Interpolation interpolation, bool shrinking) {
  const double scale = 1.0 / (double(axis.to_size) / axis.size);
  const bool fine = interpolation >= kFineLinear;
  most = fine                                  ? 2 * int(std::ceil(reach_of(axis, interpolation))) + 2
         : interpolation == kArea && shrinking ? int(std::ceil(scale)) + 1
         : interpolation == kCubic             ? 4
                                               : 2;
  if (interpolation == kLinear) {
    first.resize(axis.length), count.resize(axis.length), weights.resize(2 * size_t(axis.length));
    fill_linear(axis, scale, first.data(), count.data(), weights.data());
  }
  std::vector<double> heights(most);
  const std::vector<int> centres = interpolation == kCentre ? under_centres(axis) : std::vector<int>();
  first.reserve(axis.length), count.reserve(axis.length);
  if (fine) weights.reserve(size_t(most) * axis.length);
  for (int i = first.size(); i < axis.length; ++i) {
    const int at = axis.start + (axis.mirrored ? axis.length - 1 - i : i);
    if (fine) add_fine(*this, axis, interpolation, at, heights.data());
    else if (interpolation == kNearest) add_run(*this, std::min(int(at * scale), axis.size - 1), 1);
    else if (interpolation == kCentre) add_run(*this, std::min(centres[at], axis.size - 1), 1);
    else add_fractions(*this, axis, interpolation, shrinking, scale, at, heights.data());
  }
  low = *std::min_element(first.begin(), first.end());
  high = std::transform_reduce(
      first.begin(), first.end(), count.begin(), 0, [](int a, int b) { return std::max(a, b); }, std::plus());
  for (int& position : first) position -= low;
  for (int32_t& position : positions) position -= low;
}

}  // namespace feedline
