#include <cstdlib>

#include "lines/lines.h"

using feedline::RowScanner;

// Rows lie within the text, in order, and do not depend on where the text is cut into pieces.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  const int64_t separator = data[0] & 1 ? ',' : RowScanner::kNoSeparator;
  const size_t count = size - 2, cut = data[1] % (count + 1);
  RowScanner whole(separator, data[0] & 2), pieces(separator, data[0] & 2);
  std::vector<RowScanner::Row> rows, again;
  whole.feed(data + 2, count, rows);
  whole.finish(rows);
  pieces.feed(data + 2, cut, again);
  pieces.feed(data + 2 + cut, count - cut, again);
  pieces.finish(again);
  if (rows.size() != again.size()) std::abort();
  int64_t end = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].start != again[i].start || rows[i].length != again[i].length || rows[i].line != again[i].line)
      std::abort();
    if (rows[i].start < end || rows[i].length < 1) std::abort();
    end = rows[i].start + rows[i].length;
  }
  if (end > int64_t(count)) std::abort();
  return 0;
}
