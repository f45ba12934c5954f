#include "jpeg_header.h"

#include <cstring>
#include <numeric>

namespace feedline {
namespace {

enum Marker { kSof0 = 0xC0, kSof1, kDht = 0xC4, kSos = 0xDA, kDqt, kDri = 0xDD, kApp0 = 0xE0, kApp14 = 0xEE, kCom = 0xFE };

int two_bytes(const uint8_t* at) { return at[0] << 8 | at[1]; }

// What the segments before the scan have said.
struct Segments {
  const uint8_t *frame = nullptr, *steps[4] = {}, *codes[2][4] = {};
  bool jfif = false, untransformed = false;
  unsigned restart_interval = 0;

  bool take(int marker, const uint8_t* at, ptrdiff_t length) {
    const uint8_t* end = at + length;
    switch (marker) {
      case kSof0:
      case kSof1:
        if (frame || length < 6 || at[0] != 8 || length != 6 + 3 * at[5]) return false;
        frame = at;
        return true;
      case kDqt:
        for (; end - at >= 65 && at[0] < 4; at += 65) steps[at[0]] = at + 1;
        return at == end;
      case kDht:
        while (end - at >= 17 && !(at[0] & ~0x13)) {
          const int count = std::accumulate(at + 1, at + 17, 0);
          if (count > 256 || count > end - at - 17) return false;
          codes[at[0] >> 4][at[0] & 3] = at + 1;
          at += 17 + count;
        }
        return at == end;
      case kDri:
        restart_interval = length == 2 ? two_bytes(at) : 0;
        return length == 2;
      case kApp0:
        jfif |= length >= 14 && !std::memcmp(at, "JFIF", 5);
        return true;
      case kApp14:
        untransformed |= length >= 12 && !std::memcmp(at, "Adobe", 5) && at[11] != 1;
        return true;
      default:
        return marker == kCom || (marker & 0xF0) == kApp0;
    }
  }
};

}  // namespace

bool JpegHeader::parse(const uint8_t* data, size_t size) {
  if (size < 4 || two_bytes(data) != 0xFFD8) return false;
  Segments seen;
  const uint8_t *at = data + 2, *end = data + size;
  for (;; at = scan) {
    if (end - at < 4 || at[0] != 0xFF || two_bytes(at + 2) < 2 || two_bytes(at + 2) > end - at - 2) return false;
    scan = at + 2 + two_bytes(at + 2);
    if (at[1] == kSos) break;
    if (!seen.take(at[1], at + 4, scan - at - 4)) return false;
  }
  if (!seen.frame) return false;
  height = two_bytes(seen.frame + 1), width = two_bytes(seen.frame + 3), components = seen.frame[5];
  restart_interval = seen.restart_interval;
  if (!height || !width || height > 65500 || width > 65500 || (components != 1 && components != 3)) return false;
  if (scan - at != 8 + 2 * components || at[4] != components || std::memcmp(scan - 3, "\0\x3F\0", 3)) return false;
  const uint8_t* framed = seen.frame + 6;  // for each component its id, its sampling and its quantisation table
  for (int c = 0; c < components; ++c) {
    const uint8_t *described = framed + 3 * c, *scanned = at + 5 + 2 * c;
    const bool usual = described[1] == 0x11 || (c == 0 && (described[1] == 0x21 || described[1] == 0x22));
    const bool named = components == 1 || described[0] == c + (seen.jfif && !framed[0] ? 0 : 1);
    if (!usual || !named || scanned[0] != described[0] || described[2] > 3 || scanned[1] & ~0x33) return false;
    component[c] = {seen.steps[described[2]], seen.codes[0][scanned[1] >> 4], seen.codes[1][scanned[1] & 3]};
    if (!component[c].steps || !component[c].dc || !component[c].ac) return false;
  }
  across = components == 1 ? 1 : framed[1] >> 4, down = components == 1 ? 1 : framed[1] & 15;
  // libjpeg does not interpolate chroma that is one or two samples wide.
  return components == 1 || (!seen.untransformed && (across == 1 || width > 4));
}

}  // namespace feedline
