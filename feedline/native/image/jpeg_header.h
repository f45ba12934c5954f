// The header of a baseline JPEG in its usual forms: grey, or YCbCr as 4:4:4, 4:2:2 or 4:2:0, in one scan.
#pragma once

#include "image.h"

namespace feedline {

struct JpegHeader {
  struct Component {
    const uint8_t* steps;     // of its quantisation: 64, in zigzag order
    const uint8_t *dc, *ac;  // its Huffman tables: the number of codes of each length from 1 to 16, then their values
  };

  int height, width, components;
  int across, down;  // the luma blocks of one MCU; each chroma component has one
  Component component[3];
  unsigned restart_interval;  // in MCUs, or 0
  const uint8_t* scan;

  // False for any other file, and at any doubt: libjpeg then decides what it means.
  bool parse(const uint8_t* data, size_t size);
};

}  // namespace feedline
