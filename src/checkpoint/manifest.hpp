#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "store/hash.hpp"

// manifest.json lists a checkpoint's files, and gives its position among the run's checkpoints.
namespace run::checkpoint {

constexpr int kFormat = 1;
constexpr const char* kManifestName = "manifest.json";

struct Manifest {
  int64_t step = 0;
  int attempt = 0;
  double time = 0;

  // 1 for the run's first commit, and higher for each later one. A manifest that lacks it has 0.
  int64_t sequence = 0;
  // The name of the staging folder, if no other save can have used it. Any file that appears there was
  // written after the commit.
  std::string staging;
  // Set if the loss was not finite when the checkpoint was saved: the step at which that began.
  std::optional<int64_t> diverged_step;

  std::map<std::string, store::Digest> files;  // by their paths within the checkpoint
};

// Returns nothing if the manifest is missing or is not valid. Throws an Error if it cannot be read, which
// says nothing about the checkpoint, or if it has a later format.
std::optional<Manifest> read_manifest(const fs::path& dir);

// Replaces the folder's manifest atomically, and syncs it.
void write_manifest(const fs::path& dir, const Manifest& manifest);

}  // namespace run::checkpoint
