#include "checkpoint/receipts.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/json.hpp"
#include "store/hash.hpp"

namespace run::checkpoint {
namespace {

constexpr uint64_t kBlock = uint64_t{1} << 20;
constexpr std::string_view kReceiptPrefix = ".receipt-";

uint64_t divide_up(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

void write_durably(const fs::path& path, uint64_t offset, std::string_view bytes) {
  const Fd file = open_file(path, O_WRONLY | O_CREAT);
  write_at(file, offset, bytes, path);
  // NFS reports a full quota only now, and perhaps only to the descriptor that wrote.
  if (fsync(file.get()) != 0) throw_errno("cannot write " + path.string());
}

[[noreturn]] void throw_lost(const std::string& file) {
  throw Error(file + " does not hold all that the ranks wrote into it",
              "this file system may not let two nodes write to one file; resume with checkpoint.writers=1");
}

}  // namespace

ByteRange range_of_rank(uint64_t file_size, int rank, int ranks, int writers) {
  const auto count = static_cast<uint64_t>(std::min(ranks, writers));
  const auto start = [&](int of_rank) {
    const uint64_t writer = divide_up(static_cast<uint64_t>(of_rank) * count, static_cast<uint64_t>(ranks));
    return std::min(file_size, divide_up(divide_up(file_size, kBlock) * writer, count) * kBlock);
  };
  return {start(rank), start(rank + 1)};
}

void write_part(const fs::path& path, uint64_t file_size, uint64_t offset, std::string_view bytes) {
  if (bytes.empty()) return;
  write_durably(path, offset, bytes);
  if (bytes.size() == file_size) return;
  const std::string name = path.filename();
  write_durably(path.parent_path() / fmt::format("{}{}-{}", kReceiptPrefix, name, offset), 0,
                to_line({{"file", name},
                         {"file_size", file_size},
                         {"offset", offset},
                         {"size", bytes.size()},
                         {"xxh3_128", store::hash_bytes(bytes)}}));
}

std::map<std::string, WrittenParts> take_receipts(const fs::path& dir) {
  std::map<std::string, std::map<uint64_t, Json>> receipts;  // by file and offset
  for (const std::string& name : list_dir(dir)) {
    if (!name.starts_with(kReceiptPrefix)) continue;
    const Json receipt = parse_json(read_file(dir / name));
    receipts[receipt.at("file")][receipt.at("offset")] = receipt;
    fs::remove(dir / name);
  }
  std::map<std::string, WrittenParts> files;
  for (const auto& [file, parts] : receipts) {
    uint64_t end = 0;
    for (const auto& [offset, receipt] : parts) {
      if (offset != end) throw_lost(file);
      files[file].ends.push_back(end += receipt.at("size").get<uint64_t>());
      files[file].hashes.push_back(receipt.at("xxh3_128"));
    }
    if (end != parts.begin()->second.at("file_size")) throw_lost(file);
  }
  return files;
}

void check_parts(const std::string& file, const WrittenParts& written, const Strings& found) {
  if (found != written.hashes) throw_lost(file);
}

}  // namespace run::checkpoint
