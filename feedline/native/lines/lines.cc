#include "lines.h"

namespace feedline {
namespace {

// The first index from `i` on whose unit is `stop` or may end a line. Without a `stop`, it goes 32 units at a time.
template <typename Unit>
size_t next_stop(const Unit* units, size_t i, size_t count, int64_t stop) {
  for (; stop == RowScanner::kNoSeparator && i + 32 <= count; i += 32) {
    Unit low = 0;
    for (size_t k = 0; k < 32; ++k) low |= units[i + k] <= '\r';
    if (low) break;
  }
  while (i < count && units[i] > '\r' && units[i] != stop) ++i;
  return i;
}

}  // namespace

void RowScanner::end_row(int64_t end, std::vector<Row>& rows) {
  if (filled_) rows.push_back({start_, end - start_, row_line_});
  hollow_ += separated_ && !filled_;
  start_ = end + 1;
  row_line_ = line_;
  state_ = kFieldStart;
  filled_ = separated_ = false;
}

template <typename Unit>
void RowScanner::feed(const Unit* units, size_t count, std::vector<Row>& rows) {
  const int64_t separator = separator_;
  for (size_t i = 0; i < count; ++i) {
    if (filled_ && (state_ == kPlain || (state_ == kQuoted && quoting_ == kDouble))) {
      i = next_stop(units, i, count, state_ == kQuoted ? '"' : separator);
      if (i == count) break;
    }
    const int64_t unit = units[i], at = position_ + i;
    const bool ends_line = unit == '\n' || unit == '\r', blank = unit == ' ' || unit == '\t';
    if (ends_line) {
      line_ += unit == '\r' || last_return_ != at - 1;
      if (unit == '\r') last_return_ = at;
    }
    if (state_ == kEscaped) {
      state_ = kQuoted;
    } else if (state_ == kQuoted) {
      if (unit == '"') state_ = kAfterQuote;
      if (unit == '\\' && quoting_ == kBackslash) state_ = kEscaped;
    } else if (ends_line) {
      end_row(at, rows);
    } else if (unit == separator) {
      state_ = kFieldStart;
      separated_ = true;
      filled_ |= !skip_blank_;
    } else if (unit == '"' && quoting_ != kNone && (state_ == kFieldStart || state_ == kAfterQuote)) {
      state_ = kQuoted;
      filled_ = has_quotes_ = true;
    } else {
      const bool after_quote = state_ == kAfterQuote || state_ == kClosed;
      if (after_quote && !blank && !stray_) stray_ = line_;
      state_ = after_quote && blank ? kClosed : kPlain;
      filled_ |= !skip_blank_ || !blank;
    }
  }
  position_ += count;
}

template void RowScanner::feed(const uint8_t*, size_t, std::vector<Row>&);
template void RowScanner::feed(const uint16_t*, size_t, std::vector<Row>&);
template void RowScanner::feed(const uint32_t*, size_t, std::vector<Row>&);

}  // namespace feedline
