#include "store/tensorboard.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <bit>

#include "base/error.hpp"
#include "base/units.hpp"

namespace run::store {
namespace {

// The fields of event.proto and summary.proto that scalars need.
enum Field : uint8_t {
  kEventWallTime = 1,
  kEventStep = 2,
  kEventFileVersion = 3,
  kEventSummary = 5,
  kEventSessionLog = 7,
  kSummaryValue = 1,
  kValueTag = 1,
  kValueSimpleValue = 2,
  kSessionLogStatus = 1,
};
constexpr uint64_t kStatusStart = 1;

template <typename T>
std::string bytes_of(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string key(Field number, uint64_t wire_type) { return varint((uint64_t{number} << 3) | wire_type); }
std::string field(Field number, uint64_t value) { return key(number, 0) + varint(value); }
std::string field(Field number, double value) { return key(number, 1) + bytes_of(value); }
std::string field(Field number, const std::string& value) {
  return key(number, 2) + varint(value.size()) + value;
}
std::string field(Field number, float value) { return key(number, 5) + bytes_of(value); }

// The bytes, and then their masked CRC-32C.
std::string checked(const std::string& bytes) {
  uint32_t crc = ~uint32_t{0};
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78 : 0);
  }
  return bytes + bytes_of<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8);
}

}  // namespace

// TensorBoard reads the files in the order of their names.
TensorBoardLog::TensorBoardLog(const RunFolder& folder, int attempt)
    : path_(folder.tensorboard() / fmt::format("events.out.tfevents.attempt-{:06}", attempt)) {
  create_dir(folder.tensorboard());
  file_ = open_for_append(path_);
  write_event(0, epoch_seconds(), field(kEventFileVersion, std::string("brain.Event:2")));
}

void TensorBoardLog::start_at(int64_t step, double time) {
  write_event(step, time, field(kEventSessionLog, field(kSessionLogStatus, kStatusStart)));
}

void TensorBoardLog::add(int64_t step, double time, const std::map<std::string, double>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars)
    summary +=
        field(kSummaryValue, field(kValueTag, tag) + field(kValueSimpleValue, static_cast<float>(value)));
  write_event(step, time, field(kEventSummary, summary));
}

void TensorBoardLog::write_event(int64_t step, double time, const std::string& content) {
  const std::string event =
      field(kEventWallTime, time) + field(kEventStep, static_cast<uint64_t>(step)) + content;
  const off_t end = size_of(file_);
  if (write_all(file_.get(), checked(bytes_of<uint64_t>(event.size())) + checked(event))) return;
  const int code = errno;
  std::ignore = ftruncate(file_.get(), end);  // a reader stops for good at a torn record
  throw_errno("cannot write " + path_.string(), code);
}

}  // namespace run::store
