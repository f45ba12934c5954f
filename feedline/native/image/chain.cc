#include "chain.h"

#include <array>
#include <cmath>
#include <ctime>
#include <numeric>
#include <stdexcept>

#include "kernels.h"

namespace feedline {
namespace {

constexpr int kLongest = 1 << 24, kFarthest = 1 << 29, kMostChannels = 64;
constexpr size_t kMostPixels = 1 << 27;

void require(bool condition) {
  if (!condition) throw std::invalid_argument("an edit does not fit its image");
}

double within(double number, double low, double high) {
  require(number >= low && number <= high);
  return number;
}

int whole(double number, int low, int high) { return int(within(number, low, high)); }

Extent size_at(const double* numbers, int channels) {
  const Extent size{whole(numbers[0], 1, kMostPixels), whole(numbers[1], 1, kMostPixels), channels};
  require(size.pixels() <= kMostPixels);
  return size;
}

Box box_at(const double* numbers) {
  const Extent size = size_at(numbers + 2, 1);
  return {whole(numbers[0], -kFarthest, kFarthest), whole(numbers[1], -kFarthest, kFarthest), size.height, size.width};
}

std::array<uint8_t, kMostChannels> colour_at(const double* numbers, int channels) {
  std::array<uint8_t, kMostChannels> colour;
  for (int c = 0; c < channels; ++c) colour[c] = whole(numbers[channels == 3 ? c : 0], 0, 255);
  return colour;
}

// The part of a box that lies in an image. Its sides may be 0 or less.
Box clipped(Box box, Extent image) {
  const int top = std::max(box.top, 0), left = std::max(box.left, 0);
  return {top, left, std::min(box.top + box.height, image.height) - top, std::min(box.left + box.width, image.width) - left};
}

bool is_empty(Box box) { return box.height <= 0 || box.width <= 0; }
bool same_size(Box a, Box b) { return a.height == b.height && a.width == b.width; }

// The image as contiguous bytes.
const uint8_t* packed(const Pixels& image) {
  if (size_t(image.stride) == image.row()) return image.data;
  thread_local Buffer buffer;
  uint8_t* out = buffer.room(image.size());
  cut(image, {0, 0, image.height, image.width}, kEdge, nullptr, out);
  return out;
}

// For the edits that treat an image as colours. A grey image has no hue.
void recolour(const Edit& edit, const Pixels& image, uint8_t* out) {
  require(image.channels == 1 || image.channels == 3);
  const bool rgb = image.channels == 3;
  const uint8_t* in = packed(image);
  const size_t pixels = image.pixels(), size = image.size();
  const double factor = within(edit.numbers[0], -kLongest, kLongest);
  if (edit.kind == Edit::kBrightness) {
    combine(in, factor, in, 0, 0, size, out);
  } else if (edit.kind == Edit::kContrast) {
    const double mean = double(rgb ? to_grey(in, pixels, out) : std::accumulate(in, in + size, uint64_t(0))) / pixels;
    combine(in, factor, in, 0, (1 - factor) * mean, size, out);
  } else if (edit.kind == Edit::kSaturation) {
    rgb ? saturate(in, pixels, factor, out) : combine(in, factor, in, 1 - factor, 0, size, out);
  } else if (!rgb) {
    std::memcpy(out, in, size);
  } else if (edit.kind == Edit::kHue) {
    turn_hue(in, pixels, uint16_t(std::lround(within(factor, -1, 1) * 65536)), out);
  } else {
    uint8_t grey[4096];
    for (size_t done = 0; done < pixels; done += sizeof grey) {
      const size_t count = std::min(sizeof grey, pixels - done);
      to_grey(in + 3 * done, count, grey), grey_to_rgb(grey, count, out + 3 * done);
    }
  }
}

void map_levels(const std::vector<uint8_t>& levels, const Pixels& image, uint8_t* out) {
  if (levels.size() == 256) return look_up(packed(image), image.size(), levels.data(), out);
  require(levels.size() == size_t(256) * image.channels);
  expand(image, levels.data(), 1, false, out);
}

Gaussian gaussian_at(const double* numbers) {
  const Gaussian gaussian{whole(numbers[0], 1, 4095), within(numbers[1], 1e-100, kLongest)};
  require(gaussian.size % 2);
  return gaussian;
}

void apply(const Edit& edit, const Pixels& image, Extent to, uint8_t* out) {
  const double* numbers = edit.numbers;
  switch (edit.kind) {
    case Edit::kCut:
      return cut(image, box_at(numbers), Border(whole(numbers[4], 0, 3)), colour_at(numbers + 5, to.channels).data(), out);
    case Edit::kMirror:
      return mirror(image, out);
    case Edit::kUpend:
      for (int y = image.height; y--; out += image.row()) std::memcpy(out, image.at(y), image.row());
      return;
    case Edit::kWarp:
      require(numbers[2] == 1 || numbers[2] == 2 || numbers[2] == 4);
      return warp(packed(image), image, numbers + 6, int(numbers[2]), colour_at(numbers + 3, to.channels).data(), to, out);
    case Edit::kSharpness:
      return sharpen(packed(image), image, within(numbers[0], -kLongest, kLongest), out);
    case Edit::kSolarize:
      return solarize(packed(image), to.size(), whole(numbers[0], 0, 255), whole(numbers[1], 0, 255), out);
    case Edit::kPosterize:
      return posterize(packed(image), to.size(), uint8_t(0xFF00 >> whole(numbers[0], 0, 8)), out);
    case Edit::kTable:
      return map_levels(edit.bytes, image, out);
    case Edit::kAutoContrast:
      return auto_contrast(image, within(numbers[0], 0, 50), edit.bytes, out);
    case Edit::kEqualize:
      return equalize(image, numbers[0] != 0, out);
    case Edit::kBlur:
      return blur(image, gaussian_at(numbers), gaussian_at(numbers + 2), out);
    case Edit::kPaint:
      cut(image, {0, 0, to.height, to.width}, kEdge, nullptr, out);
      if (const Box box = clipped(box_at(numbers), to); !is_empty(box))
        paint(out, to, box, colour_at(numbers + 4, to.channels).data());
      return;
    default:
      return recolour(edit, image, out);
  }
}

}  // namespace

double thread_seconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

// Edits that have not become a stage yet: a crop, a resize of it, a window of that, and a mirror.
struct Chain::Fold {
  explicit Fold(Extent image) : crop{0, 0, image.height, image.width}, window(crop) {}

  void narrow(Box box) {
    const int left = mirrored ? window.width - box.left - box.width : box.left;
    window = {window.top + box.top, window.left + left, box.height, box.width};
  }

  Box crop;
  std::optional<Scaling> scaling;
  Box window;
  bool mirrored = false;
};

void Chain::close(Fold& fold) {
  Stage& stage = stages_.emplace_back(Stage{fold.window, result_, {}, {}});
  if (fold.scaling) {
    stage.resizer.emplace(Extent{fold.crop.height, fold.crop.width, 1}, *fold.scaling, fold.window, fold.mirrored);
    stage.needs = stage.resizer->needs();
    stage.needs.top += fold.crop.top, stage.needs.left += fold.crop.left;
  } else if (fold.mirrored) {
    stage.edit = Edit{Edit::kMirror, {}, {}};
  }
  fold = Fold(result_);
}

void Chain::add(const Edit& edit, Fold& fold) {
  if (fold.scaling || fold.mirrored) close(fold);
  if (edit.kind == Edit::kCut || edit.kind == Edit::kWarp)
    result_ = size_at(edit.numbers + (edit.kind == Edit::kCut ? 2 : 0), result_.channels);
  stages_.push_back({fold.window, result_, {}, edit});
  fold = Fold(result_);
}

Chain::Chain(Extent from, const std::vector<Edit>& edits) : result_(from) {
  require(from.channels <= kMostChannels && from.height <= kFarthest && from.width <= kFarthest);
  Fold fold(from);
  for (const Edit& edit : edits) {
    if (edit.kind == Edit::kMirror) {
      fold.mirrored = !fold.mirrored;
    } else if (edit.kind == Edit::kScale) {
      if (fold.scaling || fold.mirrored) close(fold);
      result_ = size_at(edit.numbers, from.channels);
      const auto interpolation = Interpolation(whole(edit.numbers[2], 0, kInterpolations - 1));
      fold.crop = fold.window, fold.window = {0, 0, result_.height, result_.width};
      fold.scaling = Scaling{result_.height, result_.width, interpolation, edit.numbers[3] != 0};
    } else if (edit.kind == Edit::kCut) {
      // A crop that leaves the image is a crop that does not, and then a border.
      const Box box = box_at(edit.numbers), inside = clipped(box, result_);
      Edit border = edit;
      if (same_size(box, inside) || (!is_empty(inside) && edit.numbers[4] == kConstant)) {
        fold.narrow(inside);
        result_ = {inside.height, inside.width, from.channels};
        border.numbers[0] = box.top - inside.top, border.numbers[1] = box.left - inside.left;
      }
      if (!same_size(box, inside)) add(border, fold);
    } else {
      add(edit, fold);
    }
  }
  const bool cropped = stages_.empty() || stages_.back().to.pixels() != result_.pixels();
  if (fold.scaling || fold.mirrored || cropped) close(fold);
}

void Chain::run(Pixels image, uint8_t* out, double* resizing) const {
  thread_local Buffer buffers[2];
  for (size_t i = 0; i < stages_.size(); ++i) {
    const Stage& stage = stages_[i];
    uint8_t* to = i + 1 == stages_.size() ? out : buffers[i % 2].room(stage.to.size());
    if (i) image = image.part(stage.needs);
    if (stage.resizer) {
      const double began = resizing ? thread_seconds() : 0;
      stage.resizer->run(image, to);
      if (resizing) *resizing += thread_seconds() - began;
    } else if (stage.edit) {
      apply(*stage.edit, image, stage.to, to);
    } else {
      cut(image, {0, 0, image.height, image.width}, kEdge, nullptr, to);
    }
    if (to != out) image = {stage.to, to, ptrdiff_t(stage.to.row()), to + stage.to.size() + Buffer::kSlack};
  }
}

}  // namespace feedline
