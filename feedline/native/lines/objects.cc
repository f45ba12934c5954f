#include "objects.h"

#include <charconv>
#include <cstdint>
#include <cstring>

namespace feedline {
namespace {

constexpr int kDeepest = 64;
constexpr ptrdiff_t kLongestNumber = 100;
constexpr uint64_t kOnes = 0x0101010101010101;

// The top bit of the first byte that is a quote, a backslash or a control character. Later bytes may have it too.
uint64_t stops_in(uint64_t bytes) {
  const auto below = [](uint64_t eight, uint64_t limit) { return (eight - kOnes * limit) & ~eight; };
  return (below(bytes, ' ') | below(bytes ^ kOnes * '"', 1) | below(bytes ^ kOnes * '\\', 1)) & kOnes * 0x80;
}

char* put_utf8(unsigned code, char* out) {
  static constexpr unsigned kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  const int more = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF);
  *out++ = static_cast<char>(kLeads[more] | code >> 6 * more);
  for (int left = more - 1; left >= 0; --left) *out++ = static_cast<char>(0x80 | (code >> 6 * left & 63));
  return out;
}

}  // namespace

inline bool FlatObjects::take(char letter) { return at_ < end_ && *at_ == letter && ++at_; }

inline bool FlatObjects::take(std::string_view word) {
  return std::string_view(at_, end_ - at_).substr(0, word.size()) == word && (at_ += word.size());
}

inline void FlatObjects::skip_spaces() {
  while (at_ < end_ && (*at_ == ' ' || *at_ == '\t' || *at_ == '\n' || *at_ == '\r')) ++at_;
}

// A mark, with the spaces around it.
inline bool FlatObjects::token(char letter) {
  skip_spaces();
  if (!take(letter)) return false;
  skip_spaces();
  return true;
}

inline bool FlatObjects::digits() {
  const char* const start = at_;
  while (at_ < end_ && *at_ >= '0' && *at_ <= '9') ++at_;
  return at_ > start;
}

bool FlatObjects::number(bool& is_integer) {
  const char* const start = at_;
  take('-');
  if (!take('0') && !digits()) return false;
  const char* const whole = at_;
  if (take('.') && !digits()) return false;
  if (take('e') || take('E')) {
    if (!take('+')) take('-');
    if (!digits()) return false;
  }
  is_integer = at_ == whole;
  return at_ - start <= kLongestNumber;
}

bool FlatObjects::code_unit(unsigned& unit) {
  return end_ - at_ >= 4 && std::from_chars(at_, at_ + 4, unit, 16).ptr == at_ + 4 && (at_ += 4);
}

// What follows a backslash. Half a surrogate pair is refused.
inline bool FlatObjects::escape(char*& out) {
  static constexpr std::string_view kWritten = "n\"\\trbf/", kMeant = "\n\"\\\t\r\b\f/";
  for (size_t i = 0; i < kWritten.size(); ++i) {
    if (!take(kWritten[i])) continue;
    *out++ = kMeant[i];
    return true;
  }
  unsigned code, low;
  if (!take('u') || !code_unit(code)) return false;
  if (code >= 0xD800 && code < 0xE000) {
    if (code >= 0xDC00 || !take("\\u") || !code_unit(low) || low < 0xDC00 || low >= 0xE000) return false;
    code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
  }
  out = put_utf8(code, out);
  return true;
}

bool FlatObjects::string(char*& out) {
  if (!take('"')) return false;
  while (true) {
    const char *from = at_, *const end = end_;  // copies, which no write to `to` can change
    char* to = out;
    for (uint64_t bytes; end - from >= 8; from += 8, to += 8) {
      std::memcpy(&bytes, from, 8);
      std::memcpy(to, &bytes, 8);
      if (const uint64_t stops = stops_in(bytes)) {
        from += __builtin_ctzll(stops) / 8;
        to += __builtin_ctzll(stops) / 8;
        break;
      }
    }
    while (from < end && *from != '"' && *from != '\\' && static_cast<unsigned char>(*from) >= ' ') *to++ = *from++;
    at_ = from;
    out = to;
    if (take('"')) return true;
    if (!take('\\') || !escape(out)) return false;
  }
}

bool FlatObjects::wanted(Kind kind, std::string_view& value) {
  const char* const start = kind == kString ? strings_end_ : at_;
  bool is_integer = false;
  const bool fits = kind == kString ? string(strings_end_)
                    : kind == kBool ? take("true") || take("false")
                                    : number(is_integer) && (is_integer || kind == kFloat);
  value = {start, size_t((kind == kString ? strings_end_ : at_) - start)};
  return fits;
}

bool FlatObjects::other(int depth) {
  if (at_ == end_ || depth > kDeepest) return false;
  if (*at_ == '{') return object(nullptr, depth);
  if (*at_ == '"') return string(others_end_) && (*others_end_++ = ' ');
  if (token('[')) {
    if (token(']')) return true;
    do {
      if (!other(depth + 1)) return false;
    } while (token(','));
    return token(']');
  }
  bool is_integer;
  return take("true") || take("false") || take("null") || number(is_integer);
}

// `values` is null for an object within a row's.
bool FlatObjects::object(std::string_view* values, int depth) {
  const size_t count = values ? keys_.size() : 0;
  size_t found = 0;
  if (!token('{')) return false;
  if (token('}')) return !count;
  do {
    char* const start = others_end_;
    if (!string(others_end_) || !token(':')) return false;
    const std::string_view name(start, others_end_ - start);
    size_t key = found;  // rows mostly have their keys in one order
    if (key == count || keys_[key].name != name)
      for (key = 0; key < count && keys_[key].name != name;) ++key;
    if (key < count) {
      others_end_ = start;
      if (values[key].data() || !wanted(keys_[key].kind, values[key])) return false;
      ++found;
    } else {
      *others_end_++ = ' ';
      if (!has_others_ || !other(depth + 1)) return false;
    }
  } while (token(','));
  return token('}') && found == count;
}

bool FlatObjects::parse(const std::vector<std::string_view>& rows) {
  size_t bytes = 0;
  for (std::string_view row : rows) bytes += row.size();
  strings_.reset(strings_end_ = new char[bytes]);
  others_.reset(others_end_ = new char[bytes]);
  for (std::string_view row : rows) {
    at_ = row.data();
    end_ = at_ + row.size();
    values_.resize(values_.size() + keys_.size());
    if (!object(values_.data() + values_.size() - keys_.size(), 0) || at_ != end_) return false;
  }
  return true;
}

}  // namespace feedline
