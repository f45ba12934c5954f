// The JPEGs that feedline's own decoder leaves to libjpeg-turbo: progressive ones, rare samplings, and all on a CPU
// without AVX2.
#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <vector>

#include <jpeglib.h>

#include "jpeg.h"
#include "scan.h"

#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2001000
#error "feedline needs libjpeg-turbo 2.1 or later: older ones give wrong pixels for crops of some files."
#endif

namespace feedline {
namespace {

constexpr int kMostScans = 500;
// Chroma is interpolated from its neighbours, so a crop needs a margin, and a narrow one is interpolated otherwise.
constexpr int kMargin = 2, kNarrowest = 16;

// libjpeg leaves by longjmp, so the functions that call it hold nothing that needs destroying.
class Libjpeg : public JpegDecoder {
 public:
  Libjpeg() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr common) { of(common).leave(); };
    errors_.emit_message = [](j_common_ptr common, int level) {
      if (level < 0 && of(common).info_.output_width) of(common).leave();  // warnings about the header do no harm
    };
    progress_.progress_monitor = [](j_common_ptr common) {
      if (of(common).info_.input_scan_number > kMostScans) of(common).leave();
    };
    if (setjmp(escape_)) throw std::bad_alloc();
    jpeg_create_decompress(&info_);
  }
  ~Libjpeg() override { jpeg_destroy_decompress(&info_); }

  bool open(const uint8_t* data, size_t size) {
    if (setjmp(escape_)) return false;
    jpeg_mem_src(&info_, data, size);
    if (jpeg_read_header(&info_, TRUE) != JPEG_HEADER_OK) return false;
    height = info_.image_height, width = info_.image_width;
    one_scan_ = !jpeg_has_multiple_scans(&info_);
    const J_COLOR_SPACE space = info_.jpeg_color_space;
    return info_.data_precision == 8 && (space == JCS_YCbCr || space == JCS_GRAYSCALE || space == JCS_RGB);
  }

  // Has libjpeg set up its modules, and nothing more. For a file of several scans jpeg_start_decompress would go on
  // to read them all, so the source is suspended meanwhile; `read` calls it again and it carries on from there.
  bool set_up() {
    const jpeg_source_mgr source = *info_.src;
    if (setjmp(escape_)) return false;
    info_.out_color_space = JCS_RGB;
    info_.progress = &progress_;
    info_.src->bytes_in_buffer = 0;
    info_.src->fill_input_buffer = [](j_decompress_ptr) { return boolean(FALSE); };
    started_ = jpeg_start_decompress(&info_);
    *info_.src = source;
    return true;
  }

  bool decode(Box box, SeekIndex*, uint8_t* out) override {
    // libjpeg stops at the crop's last row, and a cut file must fail whatever the crop.
    if (one_scan_ && !ScanBytes().load(info_.src->next_input_byte, info_.src->bytes_in_buffer)) return false;
    std::vector<uint8_t> line(3 * size_t(width));
    if (read(box, line.data(), out)) return true;
    if (info_.input_scan_number > kMostScans) throw std::length_error("the JPEG has more than 500 scans.");
    return false;
  }

 private:
  static Libjpeg& of(j_common_ptr common) { return *static_cast<Libjpeg*>(common->client_data); }
  [[noreturn]] void leave() { std::longjmp(escape_, 1); }

  // If a progressive file lacks its last scans, libjpeg guesses their coefficients from the neighbouring blocks.
  bool is_smoothed() const {
    for (int c = 0; info_.coef_bits && c < info_.num_components; ++c)
      if (std::any_of(info_.coef_bits[c], info_.coef_bits[c] + DCTSIZE2, [](int bit) { return bit != 0; })) return true;
    return false;
  }

  bool read(Box box, JSAMPROW line, uint8_t* out) {
    if (setjmp(escape_)) return false;
    if (!started_) jpeg_start_decompress(&info_);
    JDIMENSION left = 0;
    if (!is_smoothed()) {
      const int right = std::min(width, std::max(box.left + box.width + kMargin, box.left + kNarrowest));
      left = std::max(0, std::min(box.left - kMargin, right - kNarrowest));
      JDIMENSION columns = right - left;
      jpeg_crop_scanline(&info_, &left, &columns);  // which moves them outwards to the edge of a block
      if (box.top) jpeg_skip_scanlines(&info_, box.top);
    }
    const size_t row = 3 * size_t(box.width);
    for (int y; (y = int(info_.output_scanline) - box.top) < box.height;) {
      if (!jpeg_read_scanlines(&info_, &line, 1)) return false;
      if (y >= 0) std::memcpy(out + y * row, line + 3 * (box.left - left), row);
    }
    return true;
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_;
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_;
  bool started_ = false, one_scan_ = false;
};

}  // namespace

std::unique_ptr<JpegDecoder> open_with_libjpeg(const uint8_t* data, size_t size, bool for_size) {
  if (size < 4 || data[0] != 0xFF || data[1] != 0xD8) return nullptr;
  auto decoder = std::make_unique<Libjpeg>();
  if (!decoder->open(data, size) || !(for_size || decoder->set_up())) return nullptr;
  return decoder;
}

}  // namespace feedline
