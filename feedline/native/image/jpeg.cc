#include "jpeg.h"

#include <algorithm>
#include <csetjmp>
#include <stdexcept>

#include "huffman.h"

namespace feedline {
namespace {

constexpr int kMostScans = 500;
constexpr size_t kKeptBytes = 64 << 20;
constexpr size_t kSlack = 256;
// Chroma is interpolated from its neighbours, so a crop needs a margin, and a narrow one is interpolated otherwise.
constexpr int kMargin = 2, kNarrowest = 16;

// How libjpeg's private jpeg_entropy_decoder has begun in every release since 6b.
struct EntropyMethods {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};

struct Scratch {
  ScanDecoder scan;
  std::vector<uint8_t> pixels;
};

}  // namespace

// libjpeg leaves by longjmp, so the functions that call it hold nothing that needs destroying.
struct JpegDecoder {
  jpeg_decompress_struct info{};
  jpeg_error_mgr errors;
  jpeg_progress_mgr progress{};
  std::jmp_buf escape;
  ScanDecoder* scan = nullptr;
  bool started = false;

  JpegDecoder() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = [](j_common_ptr common) { of(common).leave(); };
    errors.emit_message = [](j_common_ptr common, int level) {
      if (level < 0 && of(common).info.output_width) of(common).leave();  // warnings about the header do no harm
    };
    progress.progress_monitor = [](j_common_ptr common) {
      if (of(common).info.input_scan_number > kMostScans) of(common).leave();
    };
    if (setjmp(escape)) throw std::bad_alloc();
    jpeg_create_decompress(&info);
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&info); }

  template <typename Info>
  static JpegDecoder& of(Info* info) {
    return *static_cast<JpegDecoder*>(info->client_data);
  }
  [[noreturn]] void leave() { std::longjmp(escape, 1); }

  bool open(const uint8_t* data, size_t size) {
    if (size < 4 || data[0] != 0xFF || data[1] != 0xD8) return false;
    if (setjmp(escape)) return false;
    jpeg_mem_src(&info, data, size);
    if (jpeg_read_header(&info, TRUE) != JPEG_HEADER_OK) return false;
    const J_COLOR_SPACE space = info.jpeg_color_space;
    return info.data_precision == 8 && (space == JCS_YCbCr || space == JCS_GRAYSCALE || space == JCS_RGB);
  }

  // Has libjpeg set up its modules, and nothing more. For a file of several scans jpeg_start_decompress would go on
  // to read them all, so the source is suspended meanwhile; `begin` calls it again and it carries on from there.
  bool set_up() {
    const jpeg_source_mgr source = *info.src;
    if (setjmp(escape)) return false;
    info.out_color_space = JCS_RGB;
    info.progress = &progress;
    info.src->bytes_in_buffer = 0;
    info.src->fill_input_buffer = [](j_decompress_ptr) { return boolean(FALSE); };
    started = jpeg_start_decompress(&info);
    *info.src = source;
    return true;
  }

  // Starts on the columns from `left`, which move outwards to the edge of a block, and passes the rows above `top`.
  bool begin(JDIMENSION top, JDIMENSION& left, JDIMENSION& width) {
    if (setjmp(escape)) return false;
    if (!started) jpeg_start_decompress(&info);
    jpeg_crop_scanline(&info, &left, &width);
    if (!info.arith_code && !info.progressive_mode && !jpeg_has_multiple_scans(&info)) {
      const unsigned across = info.comps_in_scan == 1 ? DCTSIZE : DCTSIZE * info.max_h_samp_factor;
      const unsigned down = info.comps_in_scan == 1 ? DCTSIZE : DCTSIZE * info.max_v_samp_factor;
      if (!scan->start(info, left / across, (left + width - 1) / across, (top ? top - 1 : 0) / down)) return false;
      reinterpret_cast<EntropyMethods*>(info.entropy)->decode_mcu = [](j_decompress_ptr at, JBLOCKROW* blocks) {
        if (!of(at).scan->next(blocks)) of(at).leave();
        return boolean(TRUE);
      };
    }
    if (top) jpeg_skip_scanlines(&info, top);
    return true;
  }

  bool read(int height, size_t stride, uint8_t* out) {
    if (setjmp(escape)) return false;
    for (int done = 0; done < height;) {
      JSAMPROW rows[16];
      const int count = std::min(16, height - done);
      for (int i = 0; i < count; ++i) rows[i] = out + (done + i) * stride;
      const int got = jpeg_read_scanlines(&info, rows, count);
      if (!got) return false;
      done += got;
    }
    return true;
  }

  bool failed() const {
    if (info.input_scan_number > kMostScans) throw std::length_error("the JPEG has more than 500 scans.");
    return false;
  }
};

namespace {

Scratch& scratch() {
  thread_local Scratch kept;
  if (kept.pixels.capacity() + kept.scan.capacity() > kKeptBytes) kept = Scratch();
  return kept;
}

}  // namespace

std::shared_ptr<JpegDecoder> open_jpeg(const uint8_t* data, size_t size) {
  auto decoder = std::make_shared<JpegDecoder>();
  return decoder->open(data, size) && decoder->set_up() ? decoder : nullptr;
}

bool jpeg_size(const uint8_t* data, size_t size, int& height, int& width) {
  JpegDecoder decoder;
  if (!decoder.open(data, size)) return false;
  height = decoder.info.image_height, width = decoder.info.image_width;
  return true;
}

bool decode_jpeg(JpegDecoder& decoder, Box box, Pixels& pixels) {
  const int full_width = decoder.info.image_width;
  if (box.height > int(decoder.info.image_height) - box.top || box.width > full_width - box.left) return false;
  Scratch& kept = scratch();
  decoder.scan = &kept.scan;
  const int right = std::min(full_width, std::max(box.left + box.width + kMargin, box.left + kNarrowest));
  JDIMENSION left = std::max(0, std::min(box.left - kMargin, right - kNarrowest)), width = right - left;
  if (!decoder.begin(box.top, left, width)) return decoder.failed();
  const size_t stride = 3 * size_t(width), bytes = stride * box.height + kSlack;
  if (kept.pixels.size() < bytes) kept.pixels.resize(bytes);
  uint8_t* out = kept.pixels.data();
  pixels = {out + 3 * (box.left - left), box.height, box.width, 3, ptrdiff_t(stride), out + bytes};
  return decoder.read(box.height, stride, out);
}

bool decode_jpeg(JpegDecoder& decoder, int height, int width, uint8_t* out) {
  if (int(decoder.info.image_height) != height || int(decoder.info.image_width) != width) return false;
  decoder.scan = &scratch().scan;
  JDIMENSION left = 0, columns = width;
  return decoder.begin(0, left, columns) ? decoder.read(height, 3 * size_t(width), out) : decoder.failed();
}

}  // namespace feedline
