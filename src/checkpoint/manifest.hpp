#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "store/hash.hpp"

// manifest.json: what a checkpoint holds, and where it stands among the run's checkpoints.
namespace run::checkpoint {

constexpr int kFormat = 1;
constexpr const char* kManifestName = "manifest.json";

struct Manifest {
  int64_t step = 0;
  int attempt = 0;
  double time = 0;

  // 1 for the run's first commit, and higher for each later one. A manifest that lacks it has 0.
  int64_t sequence = 0;
  // The staging folder's name, if no other save can have used it. Files that turn up there came too late.
  std::string staging;
  // Set if the loss was not finite when the checkpoint was saved: the step at which that began.
  std::optional<int64_t> diverged_step;

  std::map<std::string, store::Digest> files;  // by their paths within the checkpoint
};

// Returns nothing if the manifest is missing or is not valid. Throws an Error if it cannot be read, which
// says nothing about the checkpoint, or if it has a later format.
std::optional<Manifest> read_manifest(const fs::path& dir);

// Replaces the folder's manifest in one step, and syncs it.
void write_manifest(const fs::path& dir, const Manifest& manifest);

}  // namespace run::checkpoint
