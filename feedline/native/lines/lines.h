#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace feedline {

struct Row {
  int64_t start, length, line;
};

// Finds the rows of a text that arrives in pieces. A row ends at CR, LF or CRLF. Offsets count code units.
class RowScanner {
 public:
  // How a quote is written inside a quoted field: twice, or after a backslash. With `kNone`, no field is quoted.
  enum Quoting { kDouble, kNone, kBackslash };

  // With a `separator`, fields may be quoted as in CSV, and a row ends only outside quotes. Empty rows are left out;
  // with `skip_blank`, so are rows of nothing but spaces, tabs and separators.
  RowScanner(int64_t separator, bool skip_blank, Quoting quoting = kDouble)
      : separator_(separator), skip_blank_(skip_blank), quoting_(separator == kNoSeparator ? kNone : quoting) {}

  template <typename Unit>
  void feed(const Unit* units, size_t count, std::vector<Row>& rows);
  void finish(std::vector<Row>& rows) { end_row(position_, rows); }

  int64_t row_start() const { return start_; }  // no later row starts before it
  int64_t row_line() const { return row_line_; }
  // The line on which the row with a quote that is still open starts, or 0.
  int64_t open_quote() const { return state_ == kQuoted || state_ == kEscaped ? row_line_ : 0; }
  int64_t stray_text() const { return stray_; }  // the first line on which text follows a closing quote, or 0
  bool has_quotes() const { return has_quotes_; }  // whether any field was quoted
  int64_t hollow_rows() const { return hollow_; }  // those left out although they had separators

  static constexpr int64_t kNoSeparator = -1;

 private:
  enum State { kFieldStart, kPlain, kQuoted, kEscaped, kAfterQuote, kClosed };  // kClosed: spaces have followed it

  void end_row(int64_t end, std::vector<Row>& rows);

  const int64_t separator_;
  const bool skip_blank_;
  const Quoting quoting_;
  State state_ = kFieldStart;
  int64_t position_ = 0, start_ = 0, line_ = 1, row_line_ = 1, last_return_ = -2, hollow_ = 0, stray_ = 0;
  bool filled_ = false, separated_ = false, has_quotes_ = false;
};

}  // namespace feedline
