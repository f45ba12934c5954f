#include "lines.h"

namespace feedline {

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
    if (filled_ && (state_ == kPlain || state_ == kQuoted)) {
      const int64_t stop = state_ == kQuoted ? '"' : separator;
      while (i < count && units[i] > '\r' && units[i] != stop) ++i;
      if (i == count) break;
    }
    const int64_t unit = units[i], at = position_ + i;
    if (unit == '\n' || unit == '\r') {
      line_ += unit == '\r' || last_return_ != at - 1;
      if (unit == '\r') last_return_ = at;
      if (state_ != kQuoted) end_row(at, rows);
    } else if (state_ == kQuoted) {
      if (unit == '"') state_ = kAfterQuote;
    } else if (unit == separator) {
      state_ = kFieldStart;
      separated_ = true;
      filled_ |= !skip_blank_;
    } else {
      state_ = unit == '"' && state_ != kPlain && separator != kNoSeparator ? kQuoted : kPlain;
      filled_ |= !skip_blank_ || (unit != ' ' && unit != '\t');
    }
  }
  position_ += count;
}

template void RowScanner::feed(const uint8_t*, size_t, std::vector<Row>&);
template void RowScanner::feed(const uint16_t*, size_t, std::vector<Row>&);
template void RowScanner::feed(const uint32_t*, size_t, std::vector<Row>&);

}  // namespace feedline
