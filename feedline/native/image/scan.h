// Entropy decoding of a baseline JPEG's one scan.
//
// That is two thirds of a stock decode, and most blocks of a random crop's image lie outside the crop. `seek` jumps
// over those to a restart marker or a point of the seek index, and otherwise passes over several symbols at a time.
#pragma once

#include <vector>

#include "huffman.h"
#include "jpeg_header.h"
#include "seek_index.h"

namespace feedline {

// The coefficients of four blocks that lie side by side, in the layout that the inverse DCT works on.
struct alignas(64) Quad {
  int16_t at[8][4][8];  // by row, block and column
};

// Where the coefficient with this number in zigzag order lies in a `Quad`, counted from its block's first.
int place_in_quad(int zigzag);

// A scan without its stuffing and markers.
struct ScanBytes {
  std::vector<uint8_t> bytes;    // zeros follow the last
  std::vector<size_t> segments;  // where each restart interval starts, and the last one ends

  // False unless the scan ends with the image. It reads all of it, so that a cut file fails whatever the crop.
  bool load(const uint8_t* data, size_t size);
};

// Each method returns false for damaged data.
class ScanDecoder {
 public:
  bool start(const JpegHeader& header, const uint8_t* file, size_t size, SeekIndex* index);

  // Moves on to the MCU with this number, counted row by row.
  bool seek(unsigned mcu);

  // Decodes up to four MCUs into zeroed quads: the luma's, row by row, and then one for each chroma component.
  bool read(int count, Quad* quads);

  size_t capacity() const { return scan_.bytes.capacity(); }

  struct Block {
    HuffmanTable *dc, *ac;
    int component;
    int place[4];  // in the quads, by the MCU's number among the four
  };
  struct State {
    size_t position;  // in bits
    unsigned last_dc[3];
    Block blocks[6];
    int count;
  };

 private:
  // Decodes the next MCU as number `nth` of four, or without quads passes over it.
  bool next(Quad* quads, int nth);
  void enter_segment(unsigned segment);
  void note(SeekPoint& point) const;

  HuffmanTables tables_;
  ScanBytes scan_;
  State state_;
  SeekPoint* points_;
  unsigned spacing_;  // of the points: 1 << spacing_ MCUs
  unsigned interval_, mcu_, segment_, segment_end_;
};

}  // namespace feedline
