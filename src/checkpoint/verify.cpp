#include "checkpoint/verify.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/file_tree.hpp"
#include "base/log.hpp"

namespace run::checkpoint {
namespace {

constexpr const char* kTrainerState = "trainer_state.json";

std::optional<std::string> find_write_to_staging(const fs::path& dir, const Manifest& manifest) {
  if (manifest.staging.empty()) return std::nullopt;
  const Strings late = list_dir(dir.parent_path() / manifest.staging);
  if (late.empty()) return std::nullopt;
  return late.front() + " was written after the checkpoint block had ended";
}

// torch.save writes a zip archive, which ends in a closing record.
bool is_cut_short_archive(const fs::path& path) {
  constexpr off_t kTail = 66 << 10;  // the record and the longest comment
  const Fd file = open_file(path, O_RDONLY);
  std::string head(4, '\0');
  read_at(file, 0, head.data(), head.size());
  if (head != "PK\3\4") return false;
  std::string tail(kTail, '\0');
  read_at(file, std::max<off_t>(0, size_of(file) - kTail), tail.data(), tail.size());
  return !contains(tail, "PK\5\6");
}

// Other programs name their folders checkpoint-N too, so the name alone is not enough.
std::optional<std::string> find_unfinished_trainer_folder(const fs::path& dir, bool among_trainer_folders) {
  if (examine(dir / "checkpoint-is-incomplete.txt")) return "it holds checkpoint-is-incomplete.txt";
  // The file may hold NaN, which no JSON parser of ours would take.
  if (const auto state = read_file_if_there(dir / kTrainerState))
    return trim(*state).ends_with('}') ? std::nullopt
                                       : std::optional(fmt::format("its {} is cut short", kTrainerState));
  const bool by_trainer = contains(dir.filename().native(), "checkpoint-") &&
                          (among_trainer_folders || examine(dir / "training_args.bin"));
  return by_trainer ? std::optional(fmt::format("it has no {}", kTrainerState)) : std::nullopt;
}

}  // namespace

std::optional<std::string> find_damage(const fs::path& dir) {
  const auto manifest = read_manifest(dir);
  if (!manifest) return examine(dir / kManifestName) ? "its manifest cannot be read" : "it has no manifest";
  if (auto late = find_write_to_staging(dir, *manifest)) return late;
  for (const auto& [name, digest] : manifest->files) {
    if (!fs::is_regular_file(dir / name)) return name + " is missing";
    if (fs::file_size(dir / name) != digest.size) return name + " has the wrong size";
    if (store::hash_file(dir / name).hash != digest.hash) return name + " has the wrong hash";
  }
  return std::nullopt;
}

std::optional<std::string> find_late_write(const Checkpoint& checkpoint) {
  if (!checkpoint.manifest) return std::nullopt;
  for (const auto& [name, digest] : checkpoint.manifest->files) {
    const auto info = examine(checkpoint.dir / name);
    if (info && S_ISREG(info->st_mode) && static_cast<uint64_t>(info->st_size) > digest.size)
      return name + " grew after the checkpoint block had ended";
  }
  return find_write_to_staging(checkpoint.dir, *checkpoint.manifest);
}

std::optional<std::string> find_unfinished_shards(const fs::path& dir) {
  std::set<fs::path> with_shards;
  std::set<fs::path> with_metadata;
  for (const TreeEntry& entry : list_tree(dir)) {
    if (entry.name.native().ends_with(".distcp")) with_shards.insert(entry.name.parent_path());
    if (entry.name.native().ends_with(".metadata")) with_metadata.insert(entry.name.parent_path());
  }
  for (const fs::path& folder : with_shards) {
    if (!with_metadata.contains(folder))
      return "it has .distcp files, but no " + (folder / ".metadata").string();
  }
  return std::nullopt;
}

bool is_trainer_folder(const fs::path& path) { return examine(path / kTrainerState).has_value(); }

std::optional<std::string> find_cut_short(const fs::path& path, bool among_trainer_folders) {
  if (fs::is_regular_file(path)) {
    if (fs::file_size(path) == 0) return "it is empty";
    return is_cut_short_archive(path) ? std::optional("it is cut short") : std::nullopt;
  }
  if (!fs::is_directory(path)) return "it is neither a file nor a folder";
  const std::vector<TreeEntry> entries = list_tree(path);
  if (entries.empty()) return "it is empty";
  for (const auto& [name, info] : entries) {
    // A draft such as model.pt.tmp may be left over beside a whole checkpoint.
    if (S_ISREG(info.st_mode) && has({".pt", ".pth", ".bin", ".ckpt"}, name.extension().native()) &&
        is_cut_short_archive(path / name))
      return name.string() + " is cut short";
  }
  if (auto problem = find_unfinished_shards(path)) return problem;
  return find_unfinished_trainer_folder(path, among_trainer_folders);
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
