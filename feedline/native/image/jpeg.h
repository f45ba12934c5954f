// Decoding a part of a JPEG, with the pixels that decoding all of it would give.
#pragma once

#include <memory>

#include "image.h"

namespace feedline {

// libjpeg's state for one decode of one file.
struct JpegDecoder;

// Reads the header and sets libjpeg up; null for a file that it cannot take. libjpeg calls getenv in both steps, for
// its memory limit and its choice of SIMD, and getenv can crash while another thread adds a variable. Python adds them
// under the GIL, so a binding calls this before it drops the GIL. `decode_jpeg` does not read the environment.
std::shared_ptr<JpegDecoder> open_jpeg(const uint8_t* data, size_t size);

// The size of an 8-bit grey or colour JPEG. False for anything else, CMYK included.
bool jpeg_size(const uint8_t* data, size_t size, int& height, int& width);

// Decodes `box` as RGB. The pixels stay valid until this thread's next call. False if the file is damaged or unusual;
// throws std::length_error for one that is made to be slow.
bool decode_jpeg(JpegDecoder& decoder, Box box, Pixels& pixels);

// The same for the whole image, straight into `out`.
bool decode_jpeg(JpegDecoder& decoder, int height, int width, uint8_t* out);

}  // namespace feedline
