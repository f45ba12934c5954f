#include "huffman.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "image.h"

#define INLINE inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

namespace feedline {

constexpr int kWindow = 11;     // the bits that one table look-up sees
constexpr int kEndOfBlock = 64;  // as a step through the coefficients
constexpr size_t kPadding = 4096;  // more than one MCU can read
constexpr size_t kKeptTables = 16;

// From the low bits up: the bits to drop (6), the first step less one (4), the second step (7), and both values.
struct Pair {
  uint32_t entry;

  static uint32_t first(int bits, int step, int value) { return bits | (step - 1) << 6 | uint32_t(value & 255) << 24; }
  static uint32_t second(int bits, int step, int value) { return bits | step << 10 | (value & 127) << 17; }
  size_t first_step() const { return (entry >> 6 & 15) + 1; }
  size_t second_step() const { return entry >> 10 & 127; }
  int first_value() const { return int32_t(entry) >> 24; }
  int second_value() const { return int32_t(entry << 8) >> 25; }
};

// A symbol is four bytes, low to high: its bits in all, its step through the coefficients, the bits of its code, and
// the bits of its value. 0 stands for a code longer than the window.
struct HuffmanTable {
  uint32_t symbol[1 << kWindow];
  // As many symbols as have their codes in the window: their bits, their steps, and the steps before the last one.
  uint32_t run[1 << kWindow];
  // One or two symbols that lie in the window whole, values included, or 0: see `Pair`.
  uint32_t pair[1 << kWindow];
  uint32_t limit[17];  // per code length, the first code past it, aligned to 16 bits
  int offset[17];
  uint8_t counts[17], values[256];
  bool is_dc;

  uint32_t entry(int length, int value) const {
    const int size = value & 15, zeros = value >> 4;
    const int step = is_dc ? 1 : size || zeros == 15 ? zeros + 1 : kEndOfBlock;
    return (length + size) | step << 8 | length << 16 | size << 24;
  }

  // For a code longer than the window. 0 if there is no such code.
  uint32_t long_symbol(uint64_t bits) const {
    const uint32_t code = bits >> 48;
    for (int length = kWindow + 1; length <= 16; ++length)
      if (code < limit[length]) return entry(length, values[(offset[length] + (code >> (16 - length))) & 255]);
    return 0;
  }

  bool build() {
    uint32_t code = 0;
    int index = 0;
    std::fill_n(symbol, 1 << kWindow, 0);
    for (int length = 1; length <= 16; ++length, code <<= 1) {
      offset[length] = index - int(code);
      if (index + counts[length] > 256 || code + counts[length] > (1u << length)) return false;
      for (int i = 0; i < counts[length]; ++i, ++code, ++index)
        if (length <= kWindow)
          std::fill_n(symbol + (code << (kWindow - length)), 1 << (kWindow - length), entry(length, values[index]));
      limit[length] = code << (16 - length);
    }
    if (!is_dc) build_runs(), build_pairs();
    return true;
  }

  // Calls `visit(start, bits, step, value)` for each symbol and value that fits in `room` bits. `start` is the first
  // pattern of that many bits to begin with them.
  template <typename Visit>
  void for_each_within(int room, int largest_size, Visit visit) const {
    for (uint32_t at = 0; at < 1u << room;) {
      const uint32_t entry = symbol[at << (kWindow - room)];
      const int bits = entry & 255, length = entry >> 16 & 255, size = entry >> 24;
      if (!entry || length > room) return;  // codes only get longer
      for (int raw = 0; bits <= room && size <= largest_size && raw < 1 << size; ++raw)
        visit(at + (raw << (room - bits)), bits, entry >> 8 & 255, 2 * raw < 1 << size ? raw + 1 - (1 << size) : raw);
      at += 1 << (room - length);
    }
  }

  void build_pairs() {
    uint32_t seconds[1 << kWindow] = {};  // at (1 << n) + bits: the symbol that those n bits begin with
    for (int room = 1; room < kWindow; ++room)
      for_each_within(room, 6, [&](uint32_t start, int bits, int step, int value) {
        std::fill_n(seconds + (1 << room) + start, 1 << (room - bits), Pair::second(bits, step, value));
      });
    std::fill_n(pair, 1 << kWindow, 0);
    for_each_within(kWindow, 7, [&](uint32_t start, int bits, int step, int value) {
      const int count = 1 << (kWindow - bits);
      if (step == kEndOfBlock) {
        std::fill_n(pair + start, count, Pair::first(0, 1, 0) + Pair::second(bits, step, 0));
      } else {
        for (int i = 0; i < count; ++i) pair[start + i] = Pair::first(bits, step, value) + seconds[count + i];
      }
    });
  }

  // The runs that fit in n bits follow from those that fit in fewer: `shorter[(1 << n) + bits]`.
  void build_runs() {
    uint32_t shorter[1 << kWindow];
    shorter[1] = 0;
    for (int n = 1; n <= kWindow; ++n) {
      uint32_t* out = n == kWindow ? run : shorter + (1 << n);
      for (uint32_t bits = 0; bits < 1u << n; ++bits) {
        const uint32_t first = symbol[bits << (kWindow - n)];
        const int left = n - int(first & 255);
        const uint32_t step = first >> 8 & 255;
        const uint32_t rest = first && left > 0 ? shorter[(1 << left) + (bits & ((1 << left) - 1))] : 0;
        const bool joins = rest && step + (rest >> 16) < kEndOfBlock - 1;
        out[bits] = int(first >> 16 & 255) > n ? 0 : (first & 0xFFFF) + (joins ? rest + (step << 16) : 0);
      }
    }
  }
};

namespace {

// Where each coefficient lies in its block. Past the end, it is the last: an end of block writes its 0 there, and so
// does a damaged run its value, as in libjpeg.
constexpr auto kZigzag = [] {
  std::array<uint8_t, 64 + kEndOfBlock> places{};
  size_t k = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal)
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
      if (row < 8 && column < 8) places[k++] = 8 * row + column;
    }
  while (k < places.size()) places[k++] = 63;
  return places;
}();

// After `fill` it holds at least 56 bits, which is enough for two symbols whose codes fit the window.
struct Bits {
  const uint8_t* next;
  uint64_t bits = 0;
  uint64_t count = 0;  // only the low 6 bits mean anything

  INLINE void fill() {
    uint64_t word;
    std::memcpy(&word, next, 8);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) word = __builtin_bswap64(word);
    bits |= word >> (count & 63);
    next += (~count >> 3) & 7;
    count |= 56;
  }
  INLINE size_t window() const { return bits >> (64 - kWindow); }
  INLINE void drop(uint32_t entry) {
    bits <<= entry & 63;
    count -= entry;
  }
  INLINE int value(uint32_t entry) const {
    const uint32_t top = (bits << (entry >> 16 & 63)) >> 32, size = entry >> 24;
    const uint32_t negative = int32_t(~top) >> 31;  // a leading 0 means the one's complement of a negative number
    return int((uint32_t((uint64_t(top ^ negative) << size) >> 32) ^ negative) - negative);
  }
};

// A long code may take 31 bits, so it is read with a full buffer and leaves a full one.
INLINE uint32_t take_long(Bits& in, const HuffmanTable& table, int& value) {
  in.fill();
  const uint32_t entry = table.long_symbol(in.bits);
  value = in.value(entry);
  in.drop(entry);
  in.fill();
  return entry;
}

INLINE uint32_t take(Bits& in, const HuffmanTable& table, int& value) {
  const uint32_t entry = table.symbol[in.window()];
  if (RARELY(!entry)) return take_long(in, table, value);
  value = in.value(entry);
  in.drop(entry);
  return entry;
}

// These two return false at a code that the table lacks.
INLINE bool read_ac(Bits& in, const HuffmanTable& table, JCOEF* block) {
  for (size_t k = 0;;) {
#pragma GCC unroll 2
    for (int turn = 0; turn < 2; ++turn) {
      if (turn) in.fill();
      const Pair pair{table.pair[in.window()]};
      const size_t first = k + pair.first_step();
      if (RARELY(!pair.entry || first >= 63)) {
        int value;
        const uint32_t entry = take(in, table, value);
        if (RARELY(!entry)) return false;
        k += entry >> 8 & 255;
        block[kZigzag[k]] = value;
      } else {
        in.drop(pair.entry);
        k = first + pair.second_step();
        block[kZigzag[k]] = pair.second_value();  // without a second symbol, the first overwrites this
        block[kZigzag[first]] = pair.first_value();
      }
      if (k >= 63) return true;
    }
  }
}

INLINE bool skip_ac(Bits& in, const HuffmanTable& table) {
  for (uint32_t k = 0;;) {
#pragma GCC unroll 2
    for (int turn = 0; turn < 2; ++turn) {
      if (turn) in.fill();
      uint32_t entry = table.run[in.window()];
      if (RARELY(!entry || k + (entry >> 16) >= 63)) {  // the block may end inside this run
        int unused;
        if (!(entry = take(in, table, unused))) return false;
      } else {
        in.drop(entry);
      }
      if ((k += entry >> 8 & 255) >= 63) return true;
    }
  }
}

INLINE bool read_mcu(ScanDecoder::State& state, const uint8_t* bytes, JBLOCKROW* out) {
  Bits in{bytes + state.position / 8};
  in.fill();
  in.drop(state.position % 8);
  for (int i = 0; i < state.count; ++i) {
    const ScanDecoder::Block& block = state.blocks[i];
    int difference;
    in.fill();
    if (!take(in, *block.dc, difference)) return false;
    const unsigned dc = state.last_dc[block.component] += difference;
    if (out) out[i][0][0] = JCOEF(dc);
    if (!(out ? read_ac(in, *block.ac, out[i][0]) : skip_ac(in, *block.ac))) return false;
  }
  state.position = 8 * (in.next - bytes) - (in.count & 63);
  return true;
}

bool read_mcu_portable(ScanDecoder::State& state, const uint8_t* bytes, JBLOCKROW* out) {
  return out ? read_mcu(state, bytes, out) : read_mcu(state, bytes, nullptr);
}

#ifdef FEEDLINE_X86
FEEDLINE_AVX2 bool decode_mcu_bmi2(ScanDecoder::State& state, const uint8_t* bytes, JBLOCKROW* out) {
  return out && read_mcu(state, bytes, out);
}
FEEDLINE_AVX2 bool skip_mcu_bmi2(ScanDecoder::State& state, const uint8_t* bytes) {
  return read_mcu(state, bytes, nullptr);
}
#endif

}  // namespace

const HuffmanTable* ScanDecoder::table(const JHUFF_TBL* spec, bool is_dc) {
  if (!spec) return nullptr;
  int count = 0;
  for (int length = 1; length <= 16; ++length) count += spec->bits[length];
  count = std::min(count, 256);
  const auto found = std::find_if(tables_.begin(), tables_.end(), [&](const auto& kept) {
    return kept->is_dc == is_dc && !std::memcmp(kept->counts + 1, spec->bits + 1, 16) &&
           !std::memcmp(kept->values, spec->huffval, count);
  });
  if (found != tables_.end()) {
    std::rotate(found, found + 1, tables_.end());
    return tables_.back().get();
  }
  if (tables_.size() < kKeptTables) tables_.insert(tables_.begin(), std::make_shared<HuffmanTable>());
  std::rotate(tables_.begin(), tables_.begin() + 1, tables_.end());
  HuffmanTable& made = *tables_.back();
  std::memcpy(made.counts, spec->bits, 17);
  std::memcpy(made.values, spec->huffval, 256);
  made.is_dc = is_dc;
  if (made.build()) return &made;
  tables_.pop_back();
  return nullptr;
}

// Reads the whole scan, even for a crop at the top, so that a cut file fails whatever the crop.
bool ScanDecoder::unstuff(const uint8_t* data, size_t size) {
  if (bytes_.size() < size + kPadding) bytes_.resize(size + kPadding);
  segments_.assign(1, 0);
  uint8_t* out = bytes_.data();
  for (const uint8_t* end = data + size;;) {
    const auto* marker = static_cast<const uint8_t*>(std::memchr(data, 0xFF, end - data));
    if (!marker) return false;
    out = std::copy(data, marker, out);
    for (data = marker; data < end && *data == 0xFF;) ++data;
    if (data == end) return false;
    const uint8_t code = *data++;
    if (code == 0) {
      *out++ = 0xFF;
      continue;
    }
    const bool restarts = code == JPEG_RST0 + (segments_.size() - 1) % 8;
    segments_.push_back(out - bytes_.data());
    if (restarts) continue;
    std::fill_n(out, kPadding, 0);
    return code == JPEG_EOI;
  }
}

bool ScanDecoder::start(const jpeg_decompress_struct& info, unsigned first, unsigned last, unsigned top) {
  state_.count = info.blocks_in_MCU;
  for (int i = 0; i < state_.count; ++i) {
    const int component = info.MCU_membership[i];
    const int dc = info.cur_comp_info[component]->dc_tbl_no, ac = info.cur_comp_info[component]->ac_tbl_no;
    if (dc >= NUM_HUFF_TBLS || ac >= NUM_HUFF_TBLS) return false;
    state_.blocks[i] = {table(info.dc_huff_tbl_ptrs[dc], true), table(info.ac_huff_tbl_ptrs[ac], false), component};
    if (!state_.blocks[i].dc || !state_.blocks[i].ac) return false;
  }
  first_ = first, last_ = last, top_ = top, columns_ = info.MCUs_per_row;
  const unsigned total = columns_ * info.MCU_rows_in_scan;
  interval_ = info.restart_interval ? info.restart_interval : total;
  column_ = row_ = left_in_segment_ = segment_ = 0;
  return unstuff(info.src->next_input_byte, info.src->bytes_in_buffer) &&
         segments_.size() > (total + interval_ - 1) / interval_;
}

bool ScanDecoder::next(JBLOCKROW* blocks) {
  if (!left_in_segment_) {
    if (segment_ + 1 >= segments_.size()) return false;
    state_.position = 8 * segments_[segment_++];
    std::fill_n(state_.last_dc, MAX_COMPS_IN_SCAN, 0);
    left_in_segment_ = interval_;
    segment_unwanted_ = row_ + (column_ + interval_ - 1) / columns_ < top_;
  }
  --left_in_segment_;
  if (column_ < first_ || column_ > last_ || row_ < top_) blocks = nullptr;
  if (++column_ == columns_) column_ = 0, ++row_;
  if (segment_unwanted_) return true;
  bool sound;
#ifdef FEEDLINE_X86
  if (use_avx2)
    sound = blocks ? decode_mcu_bmi2(state_, bytes_.data(), blocks) : skip_mcu_bmi2(state_, bytes_.data());
  else
#endif
    sound = read_mcu_portable(state_, bytes_.data(), blocks);
  return sound && state_.position <= 8 * segments_[segment_];
}

}  // namespace feedline
