#pragma once

#include "checkpoint/manifest.hpp"

namespace run::checkpoint {

struct SealedFiles {
  std::map<std::string, store::Digest> files;
  Strings outside_links;  // links to large files elsewhere, without which the checkpoint is damaged
};

// Makes what the ranks left in a staging folder last, and hashes it for the manifest.
//
// The folder is about to be renamed, and its neighbours will be pruned. So a link into the folder itself
// becomes relative, and a link to a small file or into another checkpoint is replaced by what it leads to.
// Other links, pipes, sockets and devices stay as they are, and are never opened.
SealedFiles seal(const fs::path& staging);

}  // namespace run::checkpoint
