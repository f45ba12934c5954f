#include "crc.h"

#include <array>

#if defined(__x86_64__)
#include <nmmintrin.h>
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#endif

namespace feedline {
namespace {

constexpr auto kTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0x82F63B78 : 0);
  }
  return table;
}();

// Takes the whole words off `bytes`, if the CPU has an instruction for them.
#if defined(__x86_64__)
__attribute__((target("sse4.2"))) uint32_t words(uint32_t start, Bytes& bytes) {
  if (!__builtin_cpu_supports("sse4.2")) return start;
  const Bytes whole = bytes.take(bytes.size / 8 * 8);
  uint64_t crc = start;
  for (size_t i = 0; i < whole.size; i += 8) crc = _mm_crc32_u64(crc, load<uint64_t>(whole.data + i));
  return static_cast<uint32_t>(crc);
}
#elif defined(__ARM_FEATURE_CRC32)
uint32_t words(uint32_t crc, Bytes& bytes) {
  const Bytes whole = bytes.take(bytes.size / 8 * 8);
  for (size_t i = 0; i < whole.size; i += 8) crc = __crc32cd(crc, load<uint64_t>(whole.data + i));
  return crc;
}
#else
uint32_t words(uint32_t crc, Bytes&) { return crc; }
#endif

}  // namespace

uint32_t masked_crc(Bytes bytes) {
  uint32_t crc = words(~0u, bytes);
  for (size_t i = 0; i < bytes.size; ++i) crc = crc >> 8 ^ kTable[(crc ^ bytes.data[i]) & 255];
  crc = ~crc;
  return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

}  // namespace feedline
