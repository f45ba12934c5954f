// Decodes whatever it is given, and runs a chain of edits on it. The last bytes choose those; the rest is the file.
//
// Every buffer has its exact size, so that the sanitizer sees any step past it. All instruction sets must agree, and
// so must a crop, with the seek index or without, and the same part of the whole image.
#include <cstdlib>
#include <stdexcept>
#include <utility>
#include <vector>

#include "image/chain.h"
#include "image/jpeg.h"
#include "image/kernels.h"

using namespace feedline;
using Bytes = std::vector<uint8_t>;

namespace {

constexpr size_t kChoices = 96;

struct Choices {
  const uint8_t* data;
  size_t at = 0;

  int byte() { return data[at++ % kChoices]; }
  int side() { return 1 + byte() % 70; }
  double small() { return int8_t(byte()) / 16.0; }

  template <typename T>
  std::vector<T> values(size_t count) {
    std::vector<T> result(count);
    std::generate_n(reinterpret_cast<uint8_t*>(result.data()), count * sizeof(T), [this] { return byte(); });
    return result;
  }

  Edit edit(int channels) {
    const auto level = [this] { return double(byte()); };
    const auto length = [this] { return double(side()); };
    const auto kind = Edit::Kind(byte() % Edit::kKinds);
    switch (kind) {
      case Edit::kCut:
      case Edit::kPaint:
        return {kind, {length() - 20, length() - 20, length(), length(), double(byte() % 4), level(), level(), level()}, {}};
      case Edit::kScale:
        return {kind, {length(), length(), double(byte() % kInterpolations), double(byte() % 2)}, {}};
      case Edit::kWarp: {
        Edit warp{kind, {length(), length(), double(1 << byte() % 3), level(), level(), level()}, {}};
        const bool modest = byte() % 4;  // raw bits seldom make a matrix that lands near the image
        for (int i = 6; i < 15; ++i) warp.numbers[i] = modest ? small() : values<double>(1)[0];
        if (byte() % 2)
          warp.numbers[12] = warp.numbers[13] = 0, warp.numbers[14] = 1, warp.numbers[8] /= 7, warp.numbers[11] /= 3;
        return warp;
      }
      case Edit::kBlur:
        return {kind, {double(byte() | 1), level() / 32, double(byte() | 1), level() / 32}, {}};
      case Edit::kSolarize:
        return {kind, {level(), level()}, {}};
      default:
        return {kind, {byte() % 8 ? small() : values<double>(1)[0]}, values<uint8_t>(byte() % 2 ? 256 : 256 * channels)};
    }
  }
};

void agree(bool condition) {
  if (!condition) std::abort();
}

// Empty for a file that is refused.
Bytes decoded(const Bytes& file, Box box, SeekIndex* index) {
  auto decoder = open_baseline(file.data(), file.size());
  if (!decoder) decoder = open_with_libjpeg(file.data(), file.size());
  Bytes out(3 * size_t(box.height) * box.width);
  return decoder && decoder->decode(box, index, out.data()) ? out : Bytes();
}

Bytes decode_in_every_way(const Bytes& file, Extent extent, Choices& choose) {
  std::vector<uint64_t> memory(1 << 10);
  SeekIndex index(memory.data(), 8 * memory.size());
  const Bytes whole = decoded(file, {0, 0, extent.height, extent.width}, nullptr);
  const bool own = open_baseline(file.data(), file.size()) != nullptr;
  for (int turn = 0; turn < 3; ++turn) {
    const int top = choose.byte() % extent.height, left = choose.byte() % extent.width;
    const Box box{top, left, 1 + choose.byte() % (extent.height - top), 1 + choose.byte() % (extent.width - left)};
    const Bytes part = decoded(file, box, turn ? &index : nullptr);
    if (!own || whole.empty()) continue;
    Bytes expected(3 * size_t(box.height) * box.width);
    cut({extent, whole.data(), ptrdiff_t(extent.row()), whole.data() + whole.size()}, box, kEdge, nullptr, expected.data());
    agree(part == expected);
  }
  // Fill bytes before a stuffed 0xFF break the standard. feedline ignores them, and libjpeg-turbo may spoil that block.
  const uint8_t filled[] = {0xFF, 0xFF, 0};
  if (own && !whole.empty() && std::search(file.begin(), file.end(), filled, filled + 3) == file.end()) {
    const Simd before = std::exchange(simd, kPortable);
    const Bytes libjpegs = decoded(file, {0, 0, extent.height, extent.width}, nullptr);
    agree(libjpegs.empty() || libjpegs == whole);
    simd = before;
  }
  return whole;
}

Bytes edited(const Pixels& image, const std::vector<Edit>& edits) {
  try {
    const Chain chain(image, edits);
    Bytes out(chain.result().size());
    chain.run(image.part(chain.needs()), out.data());
    return out;
  } catch (const std::invalid_argument&) {
    return {};
  }
}

// The tables are those of a normalisation, unless one entry is spoilt.
void expand_in_both_ways(const Pixels& image, Choices& choose) {
  Formula formulas[3];
  std::vector<float> tables;
  for (Formula& formula : formulas) {
    const float factor = choose.byte() % 2 ? 1 : choose.small(), mean = choose.byte() / 1.7f,
                std = (1 + choose.byte()) / 3.f;
    formula = {factor, 0, -mean, 1.0 / std};
    for (int level = 0; level < 256; ++level) tables.push_back((level * factor - mean) / std);
  }
  if (choose.byte() % 4 == 0) tables[3 * choose.byte()] += 1;
  const bool planes = choose.byte() % 2;
  std::vector<float> looked_up(image.size()), computed(image.size());
  expand(image, tables.data(), 4, planes, looked_up.data());
  if (expand_by(formulas, image, tables.data(), planes, computed.data()))
    agree(!std::memcmp(looked_up.data(), computed.data(), 4 * image.size()));
}

void reorder_in_both_ways(const Bytes& image, Extent extent, Choices& choose) {
  std::vector<int> order(1 + choose.byte() % 4);
  for (int& channel : order) channel = choose.byte() % (extent.channels + 1) - 1;
  if (extent.channels == 3 && choose.byte() % 2) order = {2, 1, 0};
  Bytes first(extent.pixels() * order.size()), second(first);
  reorder(image.data(), extent, order, first.data());
  simd = simd ? kPortable : widest_simd();
  reorder(image.data(), extent, order, second.data());
  agree(first == second);
}

void run_float_kernels(Choices& choose, int channels) {
  const Extent from{choose.side(), choose.side(), channels}, to{choose.side() % 9 + 1, choose.side(), channels};
  const auto image = choose.values<float>(from.size()), fill = choose.values<float>(channels);
  std::vector<float> out(to.size());
  double matrix[9];
  for (double& entry : matrix) entry = choose.small();
  warp(image.data(), from, matrix, 1 << choose.byte() % 3, fill.data(), to, out.data());
  const int count = 1 + choose.byte() % 5;
  std::vector<int32_t> rows(to.height * count), columns(to.width * count);
  for (int32_t& at : rows) at = choose.byte() % from.height;
  for (int32_t& at : columns) at = choose.byte() % from.width;
  const auto down = choose.values<float>(rows.size()), across = choose.values<float>(columns.size());
  resample(image.data(), from, from.row(), {rows.data(), down.data(), count}, {columns.data(), across.data(), count}, to,
           out.data());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < kChoices + 4) return 0;
  Choices choose{data + size - kChoices};
  const Bytes file(data, choose.data);
  simd = Simd(choose.byte() % (widest_simd() + 1));
  Extent extent{choose.side(), choose.side(), 1 + choose.byte() % 5};
  Bytes image;
  auto header = open_baseline(file.data(), file.size());
  if (header || (header = open_with_libjpeg(file.data(), file.size(), true))) {
    extent = {header->height, header->width, 3};
    if (extent.pixels() > 1 << 16) return 0;
    try {
      image = decode_in_every_way(file, extent, choose);
    } catch (const std::length_error&) {
    }
  }
  for (size_t i = image.size(); i < extent.size(); ++i) image.push_back(file[i % file.size()]);
  image.shrink_to_fit();
  const Pixels whole{extent, image.data(), ptrdiff_t(extent.row()), image.data() + image.size()};

  std::vector<Edit> edits(choose.byte() % 5);
  for (Edit& edit : edits) edit = choose.edit(extent.channels);
  const Bytes first = edited(whole, edits);
  simd = simd ? kPortable : widest_simd();
  agree(first == edited(whole, edits));

  const auto tables = choose.values<float>(256 * extent.channels);
  std::vector<float> floats(image.size());
  normalize(whole, tables.data(), tables.data(), choose.byte() % 2, floats.data());
  expand(whole, tables.data(), 4, choose.byte() % 2, floats.data());
  to_planes(image.data(), extent.pixels(), extent.channels, 1, Bytes(image.size()).data());
  if (extent.channels == 3)
    expand_in_both_ways(whole.part({0, 0, extent.height, std::max(1, extent.width - choose.byte() % 2)}), choose);
  if (extent.channels <= 4) reorder_in_both_ways(image, extent, choose);
  run_float_kernels(choose, extent.channels);
  return 0;
}
