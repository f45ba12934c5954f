#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace feedline {

// COCO defines a polygon's pixels on a grid this many times finer than the image.
constexpr int kFine = 5;

// Sets the pixels inside a polygon to 1, by the even-odd rule. `corners` are `count` (x, y) pairs on the fine grid.
void fill_polygon(const int32_t* corners, size_t count, uint8_t* mask, int64_t height, int64_t width);

// The run lengths in a compressed RLE string. False if it is malformed.
bool unpack_runs(std::string_view text, std::vector<int64_t>& runs);

}  // namespace feedline
