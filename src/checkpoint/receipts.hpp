#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "base/files.hpp"

// Lets several ranks write one file together, each its own byte range.
namespace run::checkpoint {

// The byte range that a rank writes, which may be empty. At most `writers` ranks write, spread evenly over
// all ranks. The ranges start at multiples of 1 MiB, so that no two share an NFS page or a typical Lustre
// stripe.
ByteRange range_of_rank(uint64_t file_size, int rank, int ranks, int writers);

// Writes and syncs the bytes. If they are not the whole file, it also writes a receipt, which is a small file
// with their range and hash.
void write_part(const fs::path& path, uint64_t file_size, uint64_t offset, std::string_view bytes);

// What the ranks wrote into one file, by their receipts.
struct WrittenParts {
  std::vector<uint64_t> ends;
  Strings hashes;
};

// Reads and removes the receipts in the folder, and returns them by file. Throws if one is missing.
std::map<std::string, WrittenParts> take_receipts(const fs::path& dir);

// Throws unless the file's parts have the hashes that the ranks wrote. The check is needed because some file
// systems lose data when several nodes write to one file.
void check_parts(const std::string& file, const WrittenParts& written, const Strings& found);

}  // namespace run::checkpoint
