#include "scan.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "crc.h"

namespace feedline {
namespace {

constexpr uint64_t kTarBlock = 512, kLargestTarHeaders = 1 << 20;

class Scanner {
 public:
  Scan scan;

  Scanner(Bytes chunk, int64_t base, int64_t end) : chunk_(chunk), base_(base), end_(end) { scan.next = base; }

  bool more() const { return scan.next < end_; }

  [[noreturn]] void fail(const std::string& cause) const {
    damaged("at offset " + std::to_string(scan.next) + ", " + cause);
  }

  void require(uint64_t size) const {
    if (size > static_cast<uint64_t>(end_ - scan.next))
      fail("the data is cut short: a record needs " + std::to_string(size) + " bytes and " +
           std::to_string(end_ - scan.next) + " are left.");
  }

  uint64_t limited(uint64_t size) const {
    if (size > kLargestRecord) fail("a record claims " + std::to_string(size) + " bytes; the limit is 2 GiB.");
    return size;
  }

  // The first bytes of the current record, or null if they lie beyond the chunk.
  const uint8_t* head(uint64_t size) {
    require(size);
    scan.need = size;
    const uint64_t at = scan.next - base_;
    return at + size <= chunk_.size ? chunk_.data + at : nullptr;
  }

  void found(uint64_t skip, uint64_t size) {
    require(skip + size);
    scan.spans.push_back(scan.next + skip);
    scan.spans.push_back(size);
  }

 private:
  Bytes chunk_;
  int64_t base_, end_;
};

std::string_view tar_text(const uint8_t* field, size_t size) {
  const std::string_view text = Bytes{field, size}.text();
  return text.substr(0, text.find('\0'));
}

// Nothing unless the text is all digits of that base.
std::optional<uint64_t> parse_number(std::string_view text, unsigned base) {
  uint64_t value = 0;
  for (const char c : text) {
    const unsigned digit = c - '0';
    if (digit >= base || value >> 58) return {};
    value = value * base + digit;
  }
  return value;
}

std::optional<uint64_t> tar_number(const uint8_t* field, size_t size) {
  if (field[0] == 0x80 && size == 12) return Bytes{field + 4, 8}.big_endian(8);
  std::string_view text = tar_text(field, size);
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return parse_number(text.substr(0, text.find(' ')), 8);
}

bool tar_checksum_holds(const uint8_t* header) {
  const unsigned sum = std::accumulate(header, header + 148, 8u * ' ');
  return tar_number(header + 148, 8) == std::accumulate(header + 156, header + kTarBlock, sum);
}

// What extended headers say about the member that follows them.
struct TarOverrides {
  std::optional<std::string> name;
  std::optional<uint64_t> size;

  // Entries are "LENGTH key=value\n".
  bool read_pax(std::string_view text) {
    while (!text.empty()) {
      const size_t space = text.find(' ');
      const uint64_t length = parse_number(text.substr(0, space), 10).value_or(0);
      if (space == text.npos || length < space + 2 || length > text.size()) return false;
      const std::string_view entry = text.substr(space + 1, length - space - 2);
      if (entry.substr(0, 5) == "path=") name = entry.substr(5);
      if (entry.substr(0, 5) == "size=" && !(size = parse_number(entry.substr(5), 10))) return false;
      if (entry.substr(0, 11) == "GNU.sparse.") return false;
      text.remove_prefix(length);
    }
    return true;
  }
};

std::string tar_name(const uint8_t* header) {
  const std::string name(tar_text(header, 100));
  const std::string prefix(tar_text(header + 257, 6) == "ustar" ? tar_text(header + 345, 155) : "");
  return prefix.empty() ? name : prefix + "/" + name;
}

// Passes one member with its extended headers. False if they lie beyond the chunk.
bool scan_tar_member(Scanner& file, int64_t end) {
  TarOverrides overrides;
  for (uint64_t used = kTarBlock;; used += kTarBlock) {
    const uint8_t* start = file.head(used);
    if (!start) return false;
    const uint8_t* header = start + used - kTarBlock;
    if (std::all_of(start, start + kTarBlock, [](uint8_t byte) { return !byte; })) {
      file.found(0, kTarBlock);
      file.scan.names.emplace_back(1, kNoFile);
      file.scan.next += kTarBlock;
      return true;
    }
    std::optional<uint64_t> size = tar_number(header + 124, 12);
    if (!size || !tar_checksum_holds(header)) file.fail("a tar header is damaged, or this is no tar file.");
    const char type = header[156];
    const bool extends = type == 'x' || type == 'L' || type == 'K';
    size = file.limited(extends ? *size : overrides.size.value_or(*size));
    const uint64_t padded = (*size + kTarBlock - 1) / kTarBlock * kTarBlock;
    if (extends) {
      if (used + padded > kLargestTarHeaders) file.fail("a member's headers are over 1 MiB.");
      if (!file.head(used + padded)) return false;
      if (type == 'L') overrides.name = tar_text(start + used, *size);
      if (type == 'x' && !overrides.read_pax(Bytes{start + used, *size}.text()))
        file.fail("an extended header is damaged, or is that of a sparse file.");
      used += padded;
      continue;
    }
    if (type == 'S') file.fail("a member is a sparse file. Pack it without --sparse.");
    if (const bool link = type == '1' || type == '2'; link || type == '0' || type == '\0' || type == '7') {
      file.found(used, *size);
      file.scan.names.push_back(std::string(link, kNoFile) + (overrides.name ? *overrides.name : tar_name(header)));
    }
    if (used + padded >= static_cast<uint64_t>(end - file.scan.next))
      file.fail("the data is cut short: the tar file has no end mark after this member.");
    file.scan.next += used + padded;
    return true;
  }
}

}  // namespace

Scan scan_tfrecords(Bytes chunk, int64_t base, int64_t end) {
  Scanner file(chunk, base, end);
  for (const uint8_t* head; file.more() && (head = file.head(12));) {
    if (masked_crc({head, 8}) != load<uint32_t>(head + 8))
      file.fail("a record's length fails its checksum: the file is damaged, or is no TFRecord file.");
    const uint64_t size = file.limited(load<uint64_t>(head)) + 16;
    file.found(0, size);
    file.scan.next += size;
  }
  return std::move(file.scan);
}

Scan scan_prefixed(Bytes chunk, int64_t base, int64_t end) {
  Scanner file(chunk, base, end);
  for (const uint8_t* head; file.more() && (head = file.head(8));) {
    const uint64_t size = file.limited(load<uint64_t>(head));
    file.found(8, size);
    file.scan.next += 8 + size;
  }
  return std::move(file.scan);
}

Scan scan_tar(Bytes chunk, int64_t base, int64_t end) {
  Scanner file(chunk, base, end);
  while (file.more() && scan_tar_member(file, end)) {
  }
  return std::move(file.scan);
}

Bytes tfrecord_payload(Bytes record) {
  const Bytes length = record.take(8);
  if (masked_crc(length) != load<uint32_t>(record.take(4).data)) damaged("the record's length fails its checksum.");
  const Bytes payload = record.take(load<uint64_t>(length.data));
  if (masked_crc(payload) != load<uint32_t>(record.take(4).data)) damaged("the record's data fails its checksum.");
  return payload;
}

void frame_tfrecord(Bytes payload, uint8_t* out) {
  const uint64_t size = payload.size;
  std::memcpy(out, &size, 8);
  const uint32_t of_length = masked_crc({out, 8}), of_payload = masked_crc(payload);
  std::memcpy(out + 8, &of_length, 4);
  std::copy_n(payload.data, size, out + 12);
  std::memcpy(out + 12 + size, &of_payload, 4);
}

}  // namespace feedline
