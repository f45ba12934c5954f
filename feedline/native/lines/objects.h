// Takes the values of some keys from JSON objects, where each of those is a scalar of a known kind.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace feedline {

// It accepts only strict JSON that every parser reads alike, and leaves the rest to one that can say what is wrong.
// Strings are not checked for being UTF-8: the caller decodes `values` and `other_strings`.
class FlatObjects {
 public:
  enum Kind { kBool, kInt, kFloat, kString };
  struct Key {
    std::string name;
    Kind kind;
  };

  // With `has_others`, an object may have further keys, with any values.
  FlatObjects(std::vector<Key> keys, bool has_others) : keys_(std::move(keys)), has_others_(has_others) {}

  // False unless each row is one object that has each key once, with a value of its kind. Call it once.
  bool parse(const std::vector<std::string_view>& rows);

  // Row by row, one for each key: a string without its escapes, or the text of a number or a bool within its row.
  const std::vector<std::string_view>& values() const { return values_; }
  // The other keys and strings, each followed by a space.
  std::string_view other_strings() const { return {others_.get(), size_t(others_end_ - others_.get())}; }

 private:
  bool object(std::string_view* values, int depth);
  bool wanted(Kind kind, std::string_view& value);
  bool other(int depth);
  bool string(char*& out);
  bool escape(char*& out);
  bool code_unit(unsigned& unit);
  bool number(bool& is_integer);
  bool digits();
  bool take(char letter);
  bool take(std::string_view word);
  bool token(char letter);
  void skip_spaces();

  const std::vector<Key> keys_;
  const bool has_others_;
  std::vector<std::string_view> values_;
  std::unique_ptr<char[]> strings_, others_;  // each as large as the rows, since no string grows by being read
  char *strings_end_ = nullptr, *others_end_ = nullptr;
  const char *at_ = nullptr, *end_ = nullptr;  // in the current row
};

}  // namespace feedline
