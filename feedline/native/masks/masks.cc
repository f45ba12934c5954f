#include "masks.h"

#include <algorithm>
#include <cstdlib>

namespace feedline {
namespace {

struct Point {
  int64_t x, y;
};

// An edge as a chain of fine cells, one for each step along its longer axis.
class Edge {
 public:
  Edge(Point a, Point b) : flat_(std::abs(b.x - a.x) >= std::abs(b.y - a.y)) {
    if (flat_ ? a.x > b.x : a.y > b.y) std::swap(a, b);
    from_ = a;
    steps_ = flat_ ? b.x - a.x : b.y - a.y;
    slope_ = double(flat_ ? b.y - a.y : b.x - a.x) / std::max<int64_t>(steps_, 1);
  }

  // The upper fine row of the step between the fine columns x and x + 1.
  int64_t crossing(int64_t x) const {
    if (flat_) return std::min(across(from_.y, x - from_.x), across(from_.y, x + 1 - from_.x));
    int64_t before = 0, after = steps_;
    while (after - before > 1) {
      const int64_t middle = (before + after) / 2;
      ((across(from_.x, middle) > x) == (from_.x > x) ? before : after) = middle;
    }
    return from_.y + before;
  }

 private:
  int64_t across(int64_t origin, int64_t step) const { return int64_t(origin + slope_ * step + 0.5); }

  bool flat_;
  Point from_;
  int64_t steps_;
  double slope_;
};

// The first pixel whose centre is at or after a fine position, kept within 0 to `size`.
int64_t pixel_from(int64_t fine, int64_t size) { return std::clamp<int64_t>((fine + kFine / 2) / kFine, 0, size); }

}  // namespace

void fill_polygon(const int32_t* corners, size_t count, uint8_t* mask, int64_t height, int64_t width) {
  if (count < 3) return;
  const auto corner = [&](size_t i) { return Point{corners[2 * (i % count)], corners[2 * (i % count) + 1]}; };
  Point low = corner(0), high = low;
  for (size_t i = 1; i < count; ++i) {
    low = {std::min(low.x, corner(i).x), std::min(low.y, corner(i).y)};
    high = {std::max(high.x, corner(i).x), std::max(high.y, corner(i).y)};
  }
  const int64_t left = pixel_from(low.x, width), columns = pixel_from(high.x, width) - left;
  const int64_t top = pixel_from(low.y, height), bottom = pixel_from(high.y, height);
  std::vector<uint8_t> flips((bottom - top + 1) * columns);
  for (size_t i = 0; i < count; ++i) {
    const Point a = corner(i), b = corner(i + 1);
    const Edge edge(a, b);
    for (int64_t x = pixel_from(std::min(a.x, b.x), width); x < pixel_from(std::max(a.x, b.x), width); ++x) {
      const int64_t y = std::clamp(pixel_from(edge.crossing(x * kFine + kFine / 2), height), top, bottom);
      flips[(y - top) * columns + x - left] ^= 1;
    }
  }
  for (int64_t y = top; y < bottom; ++y) {
    uint8_t *inside = flips.data() + (y - top) * columns, *row = mask + y * width + left;
    for (int64_t x = 0; x < columns; ++x) {
      row[x] |= inside[x];
      inside[columns + x] ^= inside[x];
    }
  }
}

// A number is signed, in groups of 5 bits from the lowest. A character is '0' plus a group, plus 32 if more follow.
// From the fourth on, a number is the difference from the run two places before.
bool unpack_runs(std::string_view text, std::vector<int64_t>& runs) {
  int64_t number = 0;
  int bits = 0;
  for (const char character : text) {
    const int code = character - '0';
    if (code < 0 || code > 63 || bits > 30) return false;
    number += int64_t(code % 32) << bits;
    bits += 5;
    if (code >= 32) continue;
    if (code >= 16) number -= int64_t{1} << bits;
    if (runs.size() >= 3) number += runs[runs.size() - 2];
    if (number < 0 || number > INT32_MAX) return false;
    runs.push_back(number);
    number = bits = 0;
  }
  return bits == 0;
}

}  // namespace feedline
