#include "cache.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <stdexcept>

namespace feedline {
namespace {
constexpr size_t kMostBytes = size_t{1} << 30;
constexpr size_t kBytesPerWord = 32;
constexpr size_t kKeyBytes = 11;
constexpr uint32_t kLong = 0xFF000000;  // the tail of a word that is longer than a key
constexpr size_t kWindow = 512;         // bytes that are cut into words at a time

uint64_t mixed(uint64_t value) {
  value *= 0x9E3779B97F4A7C15;
  return (value ^ value >> 32) * 0xBF58476D1CE4E5B9;
}

template <typename T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
}  // namespace

WordCache::WordCache(std::string_view kinds, std::string_view cuts, size_t most_words)
    : most_words_(std::min<size_t>(most_words, 1 << 22)), seed_(mixed(std::random_device{}())) {
  const auto too_large = [](unsigned char kind) { return kind > 15; };
  const bool sizes_fit = kinds.size() == kinds_.size() && cuts.size() == cuts_.size();
  if (!sizes_fit || std::any_of(kinds.begin(), kinds.end(), too_large))
    throw std::invalid_argument("there must be 256 kinds below 16, and 4096 cuts.");
  std::copy(kinds.begin(), kinds.end(), kinds_.begin());
  std::transform(cuts.begin(), cuts.end(), cuts_.begin(), [](char cut) { return cut != 0; });
  forget();
}

void WordCache::forget() {
  slots_.assign(std::max<size_t>(slots_.size(), 1024), Slot{});
  words_.assign(1, Word{});
  letter_ends_.assign(1, 0);
  letters_.clear();
  ids_.clear();
  learned_ = 1;
}

inline uint32_t WordCache::hash(uint64_t head, uint32_t tail) const {
  return static_cast<uint32_t>(mixed((head ^ seed_) + tail * (seed_ | 1)) >> 32);
}

void WordCache::grow() {
  std::vector<Slot> larger(slots_.size() * 2);
  const size_t mask = larger.size() - 1;
  for (Slot slot : slots_) {
    if (!slot.word) continue;
    size_t at = hash(slot.head, slot.tail) & mask;
    while (larger[at].word) at = (at + 1) & mask;
    larger[at] = slot;
  }
  slots_.swap(larger);
}

// `readable` bytes from the word's start belong to its text.
inline WordCache::Query WordCache::query(const char* letters, size_t size, size_t readable) const {
  static constexpr unsigned char kMasks[24] = {255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};
  uint64_t head = seed_ + size;
  uint32_t tail = kLong;
  if (size <= kKeyBytes) {
    char padded[12] = {};
    const char* from = readable >= sizeof padded ? letters : static_cast<char*>(std::memcpy(padded, letters, size));
    head = load<uint64_t>(from) & load<uint64_t>(kMasks + 12 - size);
    tail = (load<uint32_t>(from + 8) & load<uint32_t>(kMasks + 20 - size)) | static_cast<uint32_t>(size) << 24;
  } else {
    for (size_t at = 0; at + 8 < size; at += 8) head = mixed(head ^ load<uint64_t>(letters + at));
    head = mixed(head ^ load<uint64_t>(letters + size - 8));
  }
  return {letters, head, tail, static_cast<uint32_t>(size), hash(head, tail)};
}

uint32_t WordCache::add(const Query& wanted, size_t slot, std::string& fresh) {
  const auto number = static_cast<uint32_t>(words_.size());
  if (wanted.tail == kLong) letters_.append(wanted.letters, wanted.size);
  letter_ends_.push_back(static_cast<uint32_t>(letters_.size()));
  words_.push_back({});
  slots_[slot] = {wanted.head, wanted.tail, number};
  fresh.append(wanted.letters, wanted.size).push_back('\0');
  if (words_.size() * 2 > slots_.size()) grow();
  return number;
}

inline uint32_t WordCache::find(const Query& wanted, std::string& fresh) {
  const size_t mask = slots_.size() - 1;
  size_t at = wanted.hash & mask;
  for (; slots_[at].word; at = (at + 1) & mask) {
    const Slot slot = slots_[at];
    if (slot.head != wanted.head || slot.tail != wanted.tail) continue;
    if (slot.tail != kLong) return slot.word;
    const uint32_t start = letter_ends_[slot.word - 1], size = letter_ends_[slot.word] - start;
    if (size == wanted.size && !std::memcmp(letters_.data() + start, wanted.letters, size)) return slot.word;
  }
  return add(wanted, at, fresh);
}

// A window's words are found without a branch, and hashed before any is looked up, so that their slots come from
// memory side by side.
void WordCache::read_one(std::string_view text, std::string& fresh) {
  const size_t size = text.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
  uint32_t ends[kWindow + 2];
  Query queries[kWindow + 2];
  size_t start = 0, at = 1;
  unsigned context = size > 1 ? kinds_[bytes[0]] << 4 | kinds_[bytes[1]] : 0;
  while (start < size) {
    size_t count = 0;
    for (const size_t stop = std::min(at + kWindow, size - 1); at < stop; ++at) {
      context = context << 4 | kinds_[bytes[at + 1]];
      ends[count] = static_cast<uint32_t>(at);
      count += cuts_[context & 4095];
    }
    if (at + 1 >= size) {
      if (at < size && cuts_[(context << 4 | kinds_[0]) & 4095]) ends[count++] = static_cast<uint32_t>(at);
      ends[count++] = static_cast<uint32_t>(size);
    }
    for (size_t i = 0; i < count; start = ends[i++]) {
      queries[i] = query(text.data() + start, ends[i] - start, size - start);
      __builtin_prefetch(&slots_[queries[i].hash & (slots_.size() - 1)]);
    }
    for (size_t i = 0; i < count; ++i) ends[i] = find(queries[i], fresh);
    read_.insert(read_.end(), ends, ends + count);
  }
}

std::string WordCache::read(const std::vector<std::string_view>& texts) {
  size_t bytes = 0;
  for (std::string_view text : texts) bytes += text.size();
  if (bytes >= kMostBytes) throw std::length_error("a text must be shorter than 1 GiB.");
  const size_t held = letters_.size() + ids_.size() * sizeof(int32_t);
  if (words_.size() > most_words_ || held > most_words_ * kBytesPerWord || learned_ != words_.size()) forget();
  read_.clear();
  text_ends_.clear();
  std::string fresh;
  for (std::string_view text : texts) {
    read_one(text, fresh);
    text_ends_.push_back(read_.size());
  }
  return fresh;
}

void WordCache::learn(const int32_t* ids, size_t count, int32_t separator) {
  const int32_t* const end = ids + count;
  const size_t words = std::count(ids, end, separator);
  if (words != words_.size() - learned_ || (count && end[-1] != separator) || count > INT32_MAX - ids_.size())
    throw std::invalid_argument("the ids are not those of the new words.");
  for (const int32_t* stop; ids != end; ids = stop + 1) {
    stop = std::find(ids, end, separator);
    Word& word = words_[learned_++];
    word.count = static_cast<uint32_t>(stop - ids);
    if (word.count <= kSpare) {
      std::copy(ids, stop, word.ids);
    } else {
      word.ids[0] = static_cast<int32_t>(ids_.size());
      ids_.insert(ids_.end(), ids, stop);
    }
  }
}

std::vector<int64_t> WordCache::lengths(size_t framing, size_t room) const {
  if (learned_ != words_.size()) throw std::invalid_argument("some words have no ids yet.");
  std::vector<int64_t> lengths;
  size_t at = 0;
  for (size_t end : text_ends_) {
    size_t count = 0;
    for (; at < end; ++at) count += words_[read_[at]].count;
    lengths.push_back(static_cast<int64_t>(framing + std::min(count, room)));
  }
  return lengths;
}

void WordCache::write(const std::vector<int32_t>& before, const std::vector<int32_t>& after, size_t room,
                      int32_t* ids) const {
  size_t at = 0;
  for (size_t end : text_ends_) {
    ids = std::copy(before.begin(), before.end(), ids);
    for (size_t left = room; at < end && left; ++at) {
      const Word& word = words_[read_[at]];
      const size_t count = std::min<size_t>(word.count, left);
      if (word.count <= kSpare) {
        std::memcpy(ids, word.ids, sizeof word.ids);
      } else {
        std::copy_n(ids_.data() + word.ids[0], count, ids);
      }
      ids += count;
      left -= count;
    }
    ids = std::copy(after.begin(), after.end(), ids);
    at = end;
  }
}

}  // namespace feedline
