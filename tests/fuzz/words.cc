// With each byte as its own token, the cache must give back a text's bytes, wherever it cuts and whatever it remembers.
#include <cstdlib>
#include <numeric>

#include "words/cache.h"

using feedline::WordCache;

static WordCache cache_that_cuts_one_in(unsigned places) {
  std::string kinds(256, 0), cuts(4096, 0);
  for (unsigned byte = 0; byte < 256; ++byte) kinds[byte] = static_cast<char>(byte % 16);
  for (unsigned context = 0; context < 4096; ++context) cuts[context] = context % places == 0;
  return WordCache(kinds, cuts, 2000);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static WordCache caches[] = {cache_that_cuts_one_in(1), cache_that_cuts_one_in(5), cache_that_cuts_one_in(23)};
  if (size < 2) return 0;
  WordCache& cache = caches[data[0] % 3];
  const size_t room = data[1] < 128 ? data[1] : size;
  // Each text ends where its allocation does, so that a read past it is caught. A text holds no NUL.
  std::vector<char> parts[] = {{data + 2, data + 1 + size / 2}, {data + 1 + size / 2, data + size}};
  std::vector<std::string_view> texts;
  std::vector<int32_t> answer, expected;
  for (auto& part : parts) {
    for (char& letter : part) letter += !letter;
    texts.emplace_back(part.data(), part.size());
    expected.push_back(1000);
    expected.insert(expected.end(), part.begin(), part.begin() + std::min(room, part.size()));
    expected.push_back(1001);
  }
  for (char letter : cache.read(texts)) answer.push_back(letter);
  if (size % 7 == 6) return 0;  // the tokenizer failed
  cache.learn(answer.data(), answer.size(), 0);
  const std::vector<int64_t> lengths = cache.lengths(2, room);
  const size_t total = std::accumulate(lengths.begin(), lengths.end(), size_t{0});
  std::vector<int32_t> ids(total + WordCache::kSpare);
  cache.write({1000}, {1001}, room, ids.data());
  ids.resize(total);
  if (ids != expected || lengths.size() != 2) std::abort();
  return 0;
}
