// Remembers the token ids of words, so that a tokenizer is asked only about those that it has not seen.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace feedline {

// A text is cut into words, and loses no byte by it. Whether a word begins at a byte depends on the kinds of the byte
// before, of the byte itself and of the byte after. Call `read`, then `learn`, then `write`, from one thread at a time.
class WordCache {
 public:
  // `kinds` has a number below 16 for each of the 256 bytes. A word begins where `cuts[before << 8 | at << 4 | after]`
  // is not 0. A NUL stands in for the byte after the last. Throws std::invalid_argument for other sizes or kinds.
  WordCache(std::string_view kinds, std::string_view cuts, size_t most_words);

  // Returns the texts' new words, each followed by a NUL. Throws std::length_error for 1 GiB of text or more.
  std::string read(const std::vector<std::string_view>& texts);
  // Takes those words' ids, with `separator` after each word's. Throws std::invalid_argument if they do not match.
  void learn(const int32_t* ids, size_t count, int32_t separator);
  // For each text, how many ids `write` gives it.
  std::vector<int64_t> lengths(size_t framing, size_t room) const;
  // Writes, for each text, `before`, at most `room` of its ids, and `after`. `ids` has space for `kSpare` more.
  void write(const std::vector<int32_t>& before, const std::vector<int32_t>& after, size_t room, int32_t* ids) const;

  static constexpr size_t kSpare = 3;

 private:
  // A word of up to 11 bytes is its key: 8 in `head`, 3 in `tail`, and its length in the top byte of that.
  // For a longer one, `head` is a hash.
  struct Slot {
    uint64_t head;
    uint32_t tail;
    uint32_t word;  // 0 marks a free slot
  };
  struct Query {
    const char* letters;
    uint64_t head;
    uint32_t tail, size, hash;
  };
  // Up to `kSpare` ids are held here. If there are more, the first says where in `ids_` they start.
  struct Word {
    int32_t ids[kSpare];
    uint32_t count;
  };

  void forget();
  void grow();
  uint32_t hash(uint64_t head, uint32_t tail) const;
  Query query(const char* letters, size_t size, size_t readable) const;
  uint32_t find(const Query& wanted, std::string& fresh);
  uint32_t add(const Query& wanted, size_t slot, std::string& fresh);
  void read_one(std::string_view text, std::string& fresh);

  std::array<uint8_t, 256> kinds_;
  std::array<uint8_t, 4096> cuts_;
  size_t most_words_;
  uint64_t seed_;  // random, so that no text is made of collisions; it never shows in a result
  std::vector<Slot> slots_;
  std::vector<Word> words_;
  std::vector<uint32_t> letter_ends_;  // in `letters_`, for each word
  std::string letters_;                // of the words that are too long for a key
  std::vector<int32_t> ids_;
  size_t learned_ = 0;
  std::vector<uint32_t> read_;     // the words of the last texts
  std::vector<size_t> text_ends_;  // in `read_`
};

}  // namespace feedline
