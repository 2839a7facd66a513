#pragma once

#include <functional>

#include "protocol/messages.hpp"

// All reading of a checkpoint's data goes through a Hasher, so that the coordinator can leave it to the
// workers.
namespace run::checkpoint {

// Returns a hash for each file, in the order of the request. Throws an Error if one cannot be read or synced.
using Hasher = std::function<std::vector<protocol::FileHash>(const protocol::HashFiles&)>;

// Hashes the files in this process, several at a time. Its threads call `on_progress` as they go, which may
// throw to end the work.
std::vector<protocol::FileHash> hash_with_progress(const protocol::HashFiles& request,
                                                   const std::function<void()>& on_progress);

std::vector<protocol::FileHash> hash_here(const protocol::HashFiles& request);

}  // namespace run::checkpoint
