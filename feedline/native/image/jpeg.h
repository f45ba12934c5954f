// Decoding a part of a JPEG, with the pixels that decoding all of it would give.
#pragma once

#include <memory>

#include "image.h"

namespace feedline {

// libjpeg's state for one call. Making it reads the environment, which is unsafe while another thread adds to that,
// so a binding makes it before it drops the GIL.
struct JpegDecoder;
std::shared_ptr<JpegDecoder> new_jpeg_decoder();

// The size of an 8-bit grey or colour JPEG. False for anything else, CMYK included.
bool jpeg_size(const uint8_t* data, size_t size, int& height, int& width);

// Decodes `box` as RGB. The pixels stay valid until this thread's next call. False if the file is damaged or unusual;
// throws std::length_error for one that is made to be slow.
bool decode_jpeg(JpegDecoder& decoder, const uint8_t* data, size_t size, Box box, Pixels& pixels);

// The same for the whole image, straight into `out`.
bool decode_jpeg(JpegDecoder& decoder, const uint8_t* data, size_t size, int height, int width, uint8_t* out);

}  // namespace feedline
