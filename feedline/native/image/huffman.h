// The entropy decoder for sequential JPEGs, which libjpeg-turbo calls in place of its own.
//
// Entropy decoding is two thirds of a stock decode, and most blocks of a random crop's image lie outside the crop.
// Those are passed over several symbols at a time, without their values. The coefficients are the same either way.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <vector>

#include <jpeglib.h>

namespace feedline {

struct HuffmanTable;

class ScanDecoder {
 public:
  // Takes over the scan that starts at the source's next byte. Only the MCU columns `first` to `last`, from the MCU
  // row `top` on, get values. Returns false if the scan is cut short or unusual.
  bool start(const jpeg_decompress_struct& info, unsigned first, unsigned last, unsigned top);

  // Decodes the next MCU into zeroed blocks, or with none passes over it. Returns false for damaged data.
  bool next(JBLOCKROW* blocks);

  size_t capacity() const { return bytes_.capacity(); }

  struct Block {
    const HuffmanTable *dc, *ac;
    int component;
  };
  struct State {
    size_t position;  // in bits
    unsigned last_dc[MAX_COMPS_IN_SCAN];
    Block blocks[D_MAX_BLOCKS_IN_MCU];
    int count;
  };

 private:
  bool unstuff(const uint8_t* data, size_t size);
  const HuffmanTable* table(const JHUFF_TBL* spec, bool is_dc);

  std::vector<uint8_t> bytes_;                         // the scan without stuffing and markers, then zeros
  std::vector<size_t> segments_;                       // where each restart interval starts, and the last one ends
  std::vector<std::shared_ptr<HuffmanTable>> tables_;  // recently used, most recent last
  State state_;
  unsigned first_, last_, top_, columns_, interval_;
  unsigned column_, row_, left_in_segment_;
  size_t segment_;
  bool segment_unwanted_;
};

}  // namespace feedline
