#pragma once

#include <cstdint>
#include <string_view>

#include "base/files.hpp"

// One file that several ranks write together, each its own byte range.
namespace run::checkpoint {

// What a rank writes of a file; it may be nothing. At most `writers` ranks take part, spread over all. They
// meet at multiples of 1 MiB, so that no two share a page of NFS or a usual stripe of Lustre.
ByteRange range_of_rank(uint64_t file_size, int rank, int ranks, int writers);

// Writes and syncs the bytes. If they are not the whole file, it leaves a receipt with their hash beside it.
void write_part(const fs::path& path, uint64_t file_size, uint64_t offset, std::string_view bytes);

// Throws unless the files in the folder hold what the receipts say, and then removes those. Not every file
// system keeps the work of all who write to one file.
void check_receipts(const fs::path& dir);

}  // namespace run::checkpoint
