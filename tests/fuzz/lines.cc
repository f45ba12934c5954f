#include <cstdlib>

#include "lines/items.h"
#include "lines/lines.h"
#include "lines/objects.h"

using namespace feedline;

// Rows lie within the text, in order, and do not depend on where the text is cut into pieces.
template <class Scanner>
void check(Scanner whole, const uint8_t* text, size_t count, size_t cut) {
  Scanner pieces = whole;
  std::vector<Row> rows, again;
  whole.feed(text, count, rows);
  whole.finish(rows);
  pieces.feed(text, cut, again);
  pieces.feed(text + cut, count - cut, again);
  pieces.finish(again);
  if (rows.size() != again.size() || whole.stray_text() != pieces.stray_text()) std::abort();
  int64_t end = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].start != again[i].start || rows[i].length != again[i].length || rows[i].line != again[i].line)
      std::abort();
    if (rows[i].start < end || rows[i].length < 1) std::abort();
    end = rows[i].start + rows[i].length;
  }
  if (end > int64_t(count)) std::abort();
}

// A row that parses has a value for each key, and the same ones when it comes again.
void check_objects(std::string_view row, bool has_others) {
  FlatObjects objects({{"s", FlatObjects::kString}, {"n", FlatObjects::kFloat}}, has_others);
  if (!objects.parse({row, row})) return;
  const auto& values = objects.values();
  if (values.size() != 4 || values[0] != values[2] || values[1] != values[3] || values[1].empty()) std::abort();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  const int64_t separator = data[0] & 1 ? ',' : RowScanner::kNoSeparator;
  const size_t count = size - 2, cut = data[1] % (count + 1);
  check(RowScanner(separator, data[0] & 2, RowScanner::Quoting((data[0] >> 2) % 3)), data + 2, count, cut);
  check(ItemScanner(), data + 2, count, cut);
  check_objects({reinterpret_cast<const char*>(data + 2), count}, data[0] & 1);
  return 0;
}
