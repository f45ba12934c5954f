#pragma once

#include "lines.h"

namespace feedline {

// Finds the items of one JSON array that arrives in pieces, without parsing them. Offsets count code units.
class ItemScanner {
 public:
  template <typename Unit>
  void feed(const Unit* units, size_t count, std::vector<Row>& rows);
  void finish(std::vector<Row>&) {}

  int64_t row_start() const { return start_ < 0 ? position_ : start_; }  // no later row starts before it
  int64_t row_line() const { return start_ < 0 ? line_ : row_line_; }
  bool closed() const { return closed_; }
  int64_t stray_text() const { return stray_; }  // the first line with text outside the array, or 0

 private:
  int64_t position_ = 0, start_ = -1, end_ = 0, line_ = 1, row_line_ = 1, last_return_ = -2, depth_ = 0, stray_ = 0;
  bool in_string_ = false, escaped_ = false, closed_ = false;
};

}  // namespace feedline
