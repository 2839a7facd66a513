#pragma once

#include "checkpoint/hashing.hpp"
#include "checkpoint/manifest.hpp"

namespace run::checkpoint {

struct SealedFiles {
  std::map<std::string, store::Digest> files;
  double written = 0;     // the latest modification time among them
  Strings outside_links;  // links to large files elsewhere, without which the checkpoint is damaged
};

// Syncs the files in a staging folder to the disk, and hashes them for the manifest.
//
// The folder is about to be renamed, and other checkpoints will be pruned. So a link into the folder itself
// becomes relative, and a link to a small file or into another checkpoint is replaced by its target. Other
// links, pipes, sockets and devices stay as they are, and are never opened.
SealedFiles seal(const fs::path& staging, bool has_receipts, const Hasher& hash);

}  // namespace run::checkpoint
