#pragma once

#include "bytes.h"

namespace feedline {

// CRC-32C, rotated and offset as TFRecord files store it.
uint32_t masked_crc(Bytes bytes);

}  // namespace feedline
