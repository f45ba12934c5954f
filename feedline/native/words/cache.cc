#include "cache.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <stdexcept>

namespace feedline {
namespace {
constexpr size_t kMostBytes = size_t{1} << 30;
constexpr size_t kBytesPerWord = 32;
}  // namespace

WordCache::WordCache(std::string_view alone, size_t most_words)
    : most_words_(std::min<size_t>(most_words, 1 << 22)), seed_(std::random_device{}()) {
  for (unsigned char letter : alone) kinds_[letter] = kAlone;
  for (unsigned char letter : std::string_view(" \t\n\r")) kinds_[letter] = kSpace;
  forget();
}

void WordCache::forget() {
  slots_.assign(1024, Slot{});
  words_.assign(1, Ends{});
  letters_.clear();
  ids_.clear();
  learned_ = 1;
}

void WordCache::grow() {
  std::vector<Slot> larger(slots_.size() * 2);
  const size_t mask = larger.size() - 1;
  for (Slot slot : slots_) {
    if (!slot.word) continue;
    size_t at = slot.hash & mask;
    while (larger[at].word) at = (at + 1) & mask;
    larger[at] = slot;
  }
  slots_.swap(larger);
}

// `readable` bytes from the word's start belong to its text.
inline WordCache::Query WordCache::query(std::string_view word, size_t readable) const {
  static constexpr unsigned char kMasks[16] = {255, 255, 255, 255, 255, 255, 255, 255};
  uint64_t head = 0, hash = seed_;
  for (size_t at = 0; at < word.size(); at += 8) {
    uint64_t bytes = 0, mask;
    if (readable - at >= 8) {
      std::memcpy(&bytes, word.data() + at, 8);
    } else {
      std::memcpy(&bytes, word.data() + at, readable - at);
    }
    std::memcpy(&mask, kMasks + 8 - std::min<size_t>(word.size() - at, 8), 8);
    bytes &= mask;
    if (!at) head = bytes;
    hash = (hash ^ bytes) * 0x9E3779B97F4A7C15;
    hash = (hash ^ hash >> 32) * 0xBF58476D1CE4E5B9;
  }
  return {word, head, static_cast<uint32_t>(hash >> 36 | std::min<size_t>(word.size(), 15) << 28)};
}

inline uint32_t WordCache::find(const Query& wanted, std::string& fresh) {
  const auto [word, head, hash] = wanted;
  const size_t mask = slots_.size() - 1;
  size_t at = hash & mask;
  for (; slots_[at].word; at = (at + 1) & mask) {
    const Slot slot = slots_[at];
    if (slot.hash != hash || slot.head != head) continue;
    if (word.size() <= 8) return slot.word;
    const uint32_t start = words_[slot.word - 1].letters;
    if (std::string_view(letters_.data() + start, words_[slot.word].letters - start) == word) return slot.word;
  }
  const auto number = static_cast<uint32_t>(words_.size());
  letters_ += word;
  words_.push_back({static_cast<uint32_t>(letters_.size()), 0});
  slots_[at] = {head, hash, number};
  fresh.append(word).push_back('\n');
  if (words_.size() * 2 > slots_.size()) grow();
  return number;
}

std::string WordCache::read(const std::vector<std::string_view>& texts) {
  size_t bytes = 0;
  for (std::string_view text : texts) bytes += text.size();
  if (bytes >= kMostBytes) throw std::length_error("a text must be shorter than 1 GiB.");
  const bool full = words_.size() > most_words_ || letters_.size() > most_words_ * kBytesPerWord;
  if (full || learned_ != words_.size()) forget();
  read_.clear();
  std::string fresh;
  // Words are looked up a few dozen at a time, so that their slots come from memory side by side.
  std::array<Query, 64> queue;
  size_t queued = 0;
  const auto flush = [&] {
    for (size_t i = 0; i < queued; ++i) read_.push_back(queue[i].word.empty() ? 0 : find(queue[i], fresh));
    queued = 0;
  };
  const auto push = [&](const Query& wanted) {
    __builtin_prefetch(&slots_[wanted.hash & (slots_.size() - 1)]);
    queue[queued++] = wanted;
    if (queued == queue.size()) flush();
  };
  for (std::string_view text : texts) {
    const auto kind_at = [&](size_t at) { return kinds_[static_cast<unsigned char>(text[at])]; };
    for (size_t at = 0; at < text.size();) {
      const size_t start = at++;
      const Kind kind = kind_at(start);
      if (kind == kSpace) continue;
      while (kind == kLetter && at < text.size() && kind_at(at) == kLetter) ++at;
      push(query({text.data() + start, at - start}, text.size() - start));
    }
    push(Query{});
  }
  flush();
  return fresh;
}

void WordCache::learn(const int32_t* ids, size_t count, int32_t separator) {
  const size_t words = std::count(ids, ids + count, separator);
  if (words != words_.size() - learned_ || (count && ids[count - 1] != separator) || count > UINT32_MAX - ids_.size())
    throw std::invalid_argument("the ids are not those of the new words.");
  for (size_t i = 0; i < count; ++i) {
    if (ids[i] == separator) {
      words_[learned_++].ids = static_cast<uint32_t>(ids_.size());
    } else {
      ids_.push_back(ids[i]);
    }
  }
}

void WordCache::write(const std::vector<int32_t>& before, const std::vector<int32_t>& after, size_t room,
                      std::vector<int32_t>& ids, std::vector<int64_t>& lengths) const {
  if (learned_ != words_.size()) throw std::invalid_argument("some words have no ids yet.");
  ids.reserve(ids.size() + read_.size() * 3 / 2);
  for (auto word = read_.begin(); word != read_.end(); ++word) {
    const size_t start = ids.size();
    ids.insert(ids.end(), before.begin(), before.end());
    for (size_t left = room; *word; ++word) {
      if (read_.end() - word > 16) {
        __builtin_prefetch(&words_[word[16]]);
        __builtin_prefetch(ids_.data() + words_[word[8]].ids);
      }
      for (uint32_t at = words_[*word - 1].ids; at < words_[*word].ids && left; ++at, --left) ids.push_back(ids_[at]);
    }
    ids.insert(ids.end(), after.begin(), after.end());
    lengths.push_back(static_cast<int64_t>(ids.size() - start));
  }
}

}  // namespace feedline
