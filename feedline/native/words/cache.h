// Remembers the token ids of words, so that a tokenizer is asked only about those that it has not seen.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace feedline {

// Words end at spaces, tabs and line ends, and each character of `alone` is a word of its own.
// Call `read`, then `learn`, then `write`, from one thread at a time.
class WordCache {
 public:
  WordCache(std::string_view alone, size_t most_words);

  // Returns the texts' new words, each followed by '\n'. Throws std::length_error for 1 GiB of text or more.
  std::string read(const std::vector<std::string_view>& texts);
  // Takes those words' ids, with `separator` after each word's. Throws std::invalid_argument if they do not match.
  void learn(const int32_t* ids, size_t count, int32_t separator);
  // Appends, for each text, `before`, at most `room` of its ids, and `after`.
  void write(const std::vector<int32_t>& before, const std::vector<int32_t>& after, size_t room,
             std::vector<int32_t>& ids, std::vector<int64_t>& lengths) const;

 private:
  enum Kind : uint8_t { kLetter, kSpace, kAlone };
  struct Slot {
    uint64_t head;  // the first 8 bytes, which for most words spares a look at the letters
    uint32_t hash;  // its top 4 bits are the length, up to 15
    uint32_t word;  // 0 marks a free slot
  };
  struct Query {
    std::string_view word;  // empty at a text's end
    uint64_t head;
    uint32_t hash;
  };
  struct Ends {
    uint32_t letters, ids;  // a word's start where those of the word before it end
  };

  void forget();
  void grow();
  Query query(std::string_view word, size_t readable) const;
  uint32_t find(const Query& wanted, std::string& fresh);

  std::array<Kind, 256> kinds_{};
  size_t most_words_;
  uint64_t seed_;  // random, so that no text is made of collisions; it never shows in a result
  std::vector<Slot> slots_;
  std::vector<Ends> words_;
  std::string letters_;
  std::vector<int32_t> ids_;
  size_t learned_ = 0;
  std::vector<uint32_t> read_;  // the words of the last texts, with a 0 after each text
};

}  // namespace feedline
