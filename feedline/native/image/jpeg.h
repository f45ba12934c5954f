// Decoding a part of a JPEG, with the pixels that decoding all of it would give.
//
// The usual files take feedline's own decoder (baseline.cc), and the others libjpeg-turbo (libjpeg.cc).
#pragma once

#include <memory>

#include "image.h"
#include "seek_index.h"

namespace feedline {

// One decode of one 8-bit grey or colour file.
class JpegDecoder {
 public:
  virtual ~JpegDecoder() = default;

  // Writes `box` as contiguous RGB. False if the file is damaged or unusual; throws std::length_error for one that is
  // made to be slow. `index` may be null.
  virtual bool decode(Box box, SeekIndex* index, uint8_t* out) = 0;

  int height = 0, width = 0;
};

// Whether it is a baseline file of a usual form, with sound tables and a scan that is not cut short.
bool is_plain_jpeg(const uint8_t* data, size_t size);

// Each reads the header, and returns null for a file that it does not take.
std::unique_ptr<JpegDecoder> open_baseline(const uint8_t* data, size_t size);

// libjpeg calls getenv here, for its memory limit and its choice of SIMD, and getenv can crash while another thread
// adds a variable. Python adds them under the GIL, so a binding holds that. `decode` does not read the environment.
// A decoder that is opened `for_size` cannot decode.
std::unique_ptr<JpegDecoder> open_with_libjpeg(const uint8_t* data, size_t size, bool for_size = false);

}  // namespace feedline
