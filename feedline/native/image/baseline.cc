// feedline's own decoder of baseline JPEGs. It works on the crop's MCUs alone, one row of them at a time, so that
// coefficients and samples stay in the CPU's nearest caches.
#include <algorithm>
#include <cstring>

#include "jpeg.h"
#include "reconstruct.h"

namespace feedline {
namespace {

constexpr size_t kKeptBytes = 64 << 20;

struct Scratch {
  ScanDecoder scan;
  std::vector<uint8_t> samples;
};

Scratch& scratch() {
  thread_local Scratch kept;
  if (kept.scan.capacity() > kKeptBytes) kept = Scratch();
  return kept;
}

// The latest rows of one component's samples: enough for a row of MCUs, and for the last rows of the one before.
struct Ring {
  uint8_t* data;
  size_t stride;
  int rows;

  uint8_t* row(int y) const { return data + (y & (rows - 1)) * stride; }
};

// The MCUs along one axis that hold some pixels, and the chroma samples that those are interpolated from.
struct Span {
  int first, last;

  Span(int start, int length, int size, int blocks) {
    const int margin = blocks - 1;
    first = std::max(start - margin, 0) / (8 * blocks);
    last = std::min(start + length - 1 + margin, size - 1) / (8 * blocks);
  }
};

class Baseline : public JpegDecoder {
 public:
  Baseline(const JpegHeader& header, const uint8_t* file, size_t size, const Reconstruction& kernels)
      : header_(header), file_(file), size_(size), kernels_(kernels) {
    height = header.height, width = header.width;
  }

  bool decode(Box box, SeekIndex* index, uint8_t* out) override {
    Scratch& kept = scratch();
    const bool whole = box.height == height && box.width == width;
    if (!kept.scan.start(header_, file_, size_, whole ? nullptr : index)) return false;
    const int across = header_.across, down = header_.down, per_row = (width - 1) / (8 * across) + 1;
    const Span rows(box.top, box.height, height, down), columns(box.left, box.width, width, across);
    const int count = columns.last - columns.first + 1;
    lay_out(kept.samples, count);
    Quad steps[3], quads[6] = {};
    for (int c = 0; c < header_.components; ++c)
      for (int k = 0; k < 64; ++k)
        for (int block = 0, at = place_in_quad(k); block < 4; ++block)
          steps[c].at[at / 32][block][at % 32] = header_.component[c].steps[k];
    int y = box.top;
    for (int row = rows.first; row <= rows.last; ++row) {
      if (!kept.scan.seek(row * per_row + columns.first)) return false;
      for (int done = 0; done < count; done += 4)
        if (!kept.scan.read(std::min(4, count - done), quads) || !transform(quads, steps, row, done)) return false;
      if (across == 2) repeat_edges(row, columns);
      // Where chroma is interpolated downwards, a row of MCUs' last pixels wait for the next one.
      const int ready = row == rows.last ? height : 8 * down * (row + 1) - (down - 1);
      for (; y < std::min(ready, box.top + box.height); ++y, out += 3 * size_t(box.width))
        write_row(y, box.left - 8 * across * columns.first, box.width, out);
    }
    return true;
  }

 private:
  void lay_out(std::vector<uint8_t>& samples, int mcus) {
    // An odd number of cache lines, so that the rows of a block do not compete for a place in the cache.
    const size_t stride = (size_t(mcus + 3) * 8 * header_.across + kRowSlack) / 128 * 128 + 192;
    const int chroma = header_.down == 2 ? 16 : 8, luma = header_.down == 2 ? 32 : 8;
    samples.resize(std::max(samples.size(), (luma + 2 * chroma + 2) * stride + 128));
    uint8_t* at = samples.data() + 128 - reinterpret_cast<uintptr_t>(samples.data()) % 64;
    for (int c = 0; c < 3; ++c) rings_[c] = {at, stride, c ? chroma : luma}, at += rings_[c].rows * stride;
    wide_[0] = at, wide_[1] = at + stride;
    if (header_.components == 1) std::memset(wide_[0], 128, stride);
  }

  bool transform(Quad* quads, const Quad* steps, int row, int mcu) const {
    bool sound = true;
    for (int c = 0; c < header_.components; ++c) {
      const int across = c ? 1 : header_.across, down = c ? 1 : header_.down;
      for (int y = 0; y < down; ++y)
        for (int x = 0; x < across; ++x) {
          uint8_t* out = rings_[c].row(8 * (row * down + y)) + 8 * across * mcu + 32 * x;
          sound &= kernels_.inverse_dct(*quads++, steps[c], out, rings_[c].stride);
        }
    }
    return sound;
  }

  // At the image's edge, a chroma sample is its own neighbour.
  void repeat_edges(int row, Span columns) const {
    const int end = std::min((width + 1) / 2, 8 * (columns.last + 1)) - 8 * columns.first;
    for (int c = 1; c < 3; ++c)
      for (int y = 8 * row; y < 8 * row + 8; ++y) {
        uint8_t* samples = rings_[c].row(y);
        samples[-1] = samples[0], samples[end] = samples[end - 1];
      }
  }

  void write_row(int y, int left, int count, uint8_t* out) const {
    const uint8_t* chroma[2] = {wide_[0], wide_[0]};
    for (int c = 1; c < header_.components; ++c) {
      const Ring& ring = rings_[c];
      if (header_.across == 1) {
        chroma[c - 1] = ring.row(y) + left;
        continue;
      }
      const int other = std::clamp(y / 2 + (y % 2 ? 1 : -1), 0, (height - 1) / 2);
      const uint8_t* far = header_.down == 2 ? ring.row(other) + left / 2 : nullptr;
      kernels_.upsample(ring.row(y / header_.down) + left / 2, far, count / 2 + 1, wide_[c - 1]);
      chroma[c - 1] = wide_[c - 1] + left % 2;
    }
    kernels_.to_rgb(rings_[0].row(y) + left, chroma[0], chroma[1], count, out);
  }

  const JpegHeader header_;
  const uint8_t* file_;
  size_t size_;
  const Reconstruction& kernels_;
  Ring rings_[3];
  uint8_t* wide_[2];  // one row of each chroma component at full width
};

}  // namespace

bool is_plain_jpeg(const uint8_t* data, size_t size) {
  JpegHeader header;
  return header.parse(data, size) && scratch().scan.start(header, data, size, nullptr);
}

std::unique_ptr<JpegDecoder> open_baseline(const uint8_t* data, size_t size) {
  JpegHeader header;
  const Reconstruction* kernels = reconstruction();
  return kernels && header.parse(data, size) ? std::make_unique<Baseline>(header, data, size, *kernels) : nullptr;
}

}  // namespace feedline
