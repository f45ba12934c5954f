#include "items.h"

namespace feedline {

template <typename Unit>
void ItemScanner::feed(const Unit* units, size_t count, std::vector<Row>& rows) {
  for (size_t i = 0; i < count && !stray_; ++i) {
    if (in_string_ && !escaped_) {
      while (i < count && units[i] != '"' && units[i] != '\\') ++i;
      if (i == count) break;
    }
    const int64_t unit = units[i], at = position_ + i;
    if (in_string_) {
      in_string_ = escaped_ || unit != '"';
      escaped_ = !escaped_ && unit == '\\';
      end_ = at + 1;
    } else if (unit == '\n' || unit == '\r') {
      line_ += unit == '\r' || last_return_ != at - 1;
      if (unit == '\r') last_return_ = at;
    } else if (unit == ' ' || unit == '\t') {
      continue;
    } else if (depth_ == 0) {
      if (closed_ || unit != '[') stray_ = line_;
      depth_ = 1;
    } else if (depth_ == 1 && (unit == ',' || unit == ']')) {
      if (start_ >= 0) rows.push_back({start_, end_ - start_, row_line_});
      start_ = -1;
      closed_ = unit == ']';
      depth_ = !closed_;
    } else {
      if (start_ < 0) start_ = at, row_line_ = line_;
      end_ = at + 1;
      in_string_ = unit == '"';
      depth_ += (unit == '[' || unit == '{') - (depth_ > 1 && (unit == ']' || unit == '}'));
    }
  }
  position_ += count;
}

template void ItemScanner::feed(const uint8_t*, size_t, std::vector<Row>&);
template void ItemScanner::feed(const uint16_t*, size_t, std::vector<Row>&);
template void ItemScanner::feed(const uint32_t*, size_t, std::vector<Row>&);

}  // namespace feedline
