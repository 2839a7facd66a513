#include "metrics/event_file.hpp"

#include <array>
#include <bit>
#include <cmath>

#include "base/error.hpp"

namespace run::metrics {
namespace {

// The fields of TensorBoard's event.proto, summary.proto and tensor.proto that scalars need.
enum ProtoField : uint8_t {
  kEventWallTime = 1,
  kEventStep = 2,
  kEventFileVersion = 3,
  kEventSummary = 5,
  kEventSessionLog = 7,
  kSessionLogStatus = 1,
  kSummaryValue = 1,
  kValueTag = 1,
  kValueSimpleValue = 2,
  kValueTensor = 8,
  kTensorType = 1,
  kTensorContent = 4,
  kTensorFloats = 5,
  kTensorDoubles = 6,
};
enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };
enum TensorType : uint8_t { kFloatTensor = 1, kDoubleTensor = 2 };
constexpr uint64_t kStatusStart = 1;
constexpr size_t kChecksumBytes = 4;
constexpr size_t kRecordHeaderBytes = sizeof(uint64_t) + kChecksumBytes;

template <typename T>
std::string bytes_of(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
  return {bytes.begin(), bytes.end()};
}

template <typename T>
std::optional<T> from_bytes(std::string_view bytes) {
  if (bytes.size() != sizeof(T)) return std::nullopt;
  std::array<char, sizeof(T)> copy{};
  std::ranges::copy(bytes, copy.begin());
  return std::bit_cast<T>(copy);
}

// The masked CRC-32C.
std::string checksum(std::string_view bytes) {
  uint32_t crc = ~uint32_t{0};
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78 : 0);
  }
  return bytes_of<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8);
}

// Writing

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string key(ProtoField number, WireType type) { return varint((uint64_t{number} << 3) | type); }
std::string field(ProtoField number, uint64_t value) { return key(number, kVarint) + varint(value); }
std::string field(ProtoField number, double value) { return key(number, kFixed64) + bytes_of(value); }
std::string field(ProtoField number, float value) { return key(number, kFixed32) + bytes_of(value); }
std::string field(ProtoField number, const std::string& value) {
  return key(number, kSized) + varint(value.size()) + value;
}

std::string encode_event(int64_t step, double time, const std::string& content) {
  const std::string event =
      field(kEventWallTime, time) + field(kEventStep, static_cast<uint64_t>(step)) + content;
  const std::string size = bytes_of<uint64_t>(event.size());
  return size + checksum(size) + event + checksum(event);
}

// Reading

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

// Returns the bytes of every field of the message that has this number.
std::vector<std::string_view> all_fields(std::string_view message, ProtoField number) {
  std::vector<std::string_view> found;
  while (!message.empty()) {
    const uint64_t head = take_varint(message);
    uint64_t size = (head & 7) == kFixed64 ? 8 : 4;
    if ((head & 7) == kSized) size = take_varint(message);
    if (std::string_view rest = message; (head & 7) == kVarint) {
      take_varint(rest);
      size = message.size() - rest.size();
    }
    if (size > message.size()) break;
    if (head >> 3 == number) found.push_back(message.substr(0, size));
    message.remove_prefix(size);
  }
  return found;
}

// The result is empty if the message has no such field.
std::string_view one_field(std::string_view message, ProtoField number) {
  const auto found = all_fields(message, number);
  return found.empty() ? std::string_view() : found.back();
}

uint64_t integer_field(std::string_view message, ProtoField number) {
  std::string_view bytes = one_field(message, number);
  return take_varint(bytes);
}

template <typename T>
std::optional<double> only_element(std::string_view tensor, ProtoField list) {
  const std::string_view content = one_field(tensor, kTensorContent);
  return from_bytes<T>(content.empty() ? one_field(tensor, list) : content);
}

// TensorFlow 2, and PyTorch with new_style, store a scalar as a tensor of one element.
std::optional<double> scalar_in(std::string_view value) {
  if (const auto simple = from_bytes<float>(one_field(value, kValueSimpleValue))) return *simple;
  const std::string_view tensor = one_field(value, kValueTensor);
  const uint64_t type = integer_field(tensor, kTensorType);
  if (type == kFloatTensor) return only_element<float>(tensor, kTensorFloats);
  return type == kDoubleTensor ? only_element<double>(tensor, kTensorDoubles) : std::nullopt;
}

Row decode_event(std::string_view event) {
  Row row{static_cast<int64_t>(integer_field(event, kEventStep)),
          from_bytes<double>(one_field(event, kEventWallTime)).value_or(0)};
  if (row.step < 0 || row.step >= kStepLimit || !std::isfinite(row.time)) return {};
  for (const std::string_view value : all_fields(one_field(event, kEventSummary), kSummaryValue)) {
    const std::string_view tag = one_field(value, kValueTag);
    if (const auto scalar = scalar_in(value); scalar && !tag.empty()) row.values.emplace_back(tag, *scalar);
  }
  return row;
}

}  // namespace

std::string encode_file_header(double time) {
  return encode_event(0, time, field(kEventFileVersion, std::string("brain.Event:2")));
}

std::string encode_restart(int64_t step, double time) {
  return encode_event(step, time, field(kEventSessionLog, field(kSessionLogStatus, kStatusStart)));
}

std::string encode_scalars(const Row& row) {
  std::string summary;
  for (const auto& [tag, value] : row.values)
    summary +=
        field(kSummaryValue, field(kValueTag, tag) + field(kValueSimpleValue, static_cast<float>(value)));
  return encode_event(row.step, row.time, field(kEventSummary, summary));
}

std::vector<Row> take_scalars(std::string_view& bytes) {
  std::vector<Row> rows;
  for (bool first = true; bytes.size() >= kRecordHeaderBytes + kChecksumBytes; first = false) {
    const std::string_view size_bytes = bytes.substr(0, sizeof(uint64_t));
    if (bytes.substr(size_bytes.size(), kChecksumBytes) != checksum(size_bytes)) {
      if (first) throw Error("it has a damaged record");
      break;
    }
    const uint64_t size = from_bytes<uint64_t>(size_bytes).value_or(0);
    if (size > bytes.size() - kRecordHeaderBytes - kChecksumBytes) break;
    const std::string_view event = bytes.substr(kRecordHeaderBytes, size);
    // The checksum is computed only for scalars, since images and graphs are large.
    Row row = decode_event(event);
    if (!row.values.empty() && bytes.substr(kRecordHeaderBytes + size, kChecksumBytes) == checksum(event))
      rows.push_back(std::move(row));
    bytes.remove_prefix(kRecordHeaderBytes + size + kChecksumBytes);
  }
  return rows;
}

}  // namespace run::metrics
