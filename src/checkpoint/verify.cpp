#include "checkpoint/verify.hpp"

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "checkpoint/staging.hpp"

namespace run::checkpoint {
namespace {

// Throws if the path links to a missing file, because its storage may be unavailable only for a moment. A
// target in a staging folder is the exception: it never comes back, so the checkpoint is damaged.
void check_link_target(const fs::path& path) {
  std::error_code no_link;
  const fs::path target = fs::read_symlink(path, no_link);
  if (no_link || !target.is_absolute() || step_of_staging_path(target)) return;
  throw Error(fmt::format("{} links to {}, which is not there", path.string(), target.string()),
              "restore that file, or move the checkpoint away to continue without it");
}

}  // namespace

std::optional<std::string> find_write_to_staging(const fs::path& dir, const Manifest& manifest) {
  const auto late =
      manifest.staging.empty() ? std::nullopt : first_file_in(dir.parent_path() / manifest.staging);
  if (!late) return std::nullopt;
  return late->string() + " was written after the checkpoint block had ended";
}

std::optional<std::string> find_damage(const fs::path& dir, const Hasher& hash) {
  refresh_tree(dir);
  const auto manifest = read_manifest(dir);
  if (!manifest) return examine(dir / kManifestName) ? "its manifest is not valid" : "it has no manifest";
  if (auto late = find_write_to_staging(dir, *manifest)) return late;
  protocol::HashFiles request{.dir = dir};
  for (const auto& [name, digest] : manifest->files) {
    if (!fs::is_regular_file(dir / name)) {
      check_link_target(dir / name);
      return name + " is missing";
    }
    if (fs::file_size(dir / name) != digest.size) return name + " has the wrong size";
    request.files.push_back({name, digest.size});
  }
  for (size_t index = 0; const protocol::FileHash& found : hash(request)) {
    const std::string& name = request.files[index++].name;
    if (found.hash != manifest->files.at(name).hash) return name + " has the wrong hash";
  }
  return std::nullopt;
}

std::optional<Checkpoint> newest_valid(const fs::path& checkpoints) {
  for (Checkpoint& one : list_checkpoints(checkpoints)) {
    const auto damage = find_damage(one.dir);
    if (!damage) return std::move(one);
    warn("skipping the damaged checkpoint {}: {}", one.dir.string(), *damage);
  }
  return std::nullopt;
}

}  // namespace run::checkpoint
