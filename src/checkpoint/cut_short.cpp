#include "checkpoint/cut_short.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/file_tree.hpp"

namespace run::checkpoint {
namespace {

constexpr const char* kTrainerState = "trainer_state.json";

// torch.save writes a zip archive, which must end with an end-of-central-directory record.
bool is_cut_short_archive(const fs::path& path) {
  constexpr off_t kTail = 66 << 10;  // enough for the record and the longest archive comment
  const Fd file = open_file(path, O_RDONLY);
  std::string head(4, '\0');
  read_at(file, 0, head.data(), head.size());
  if (head != "PK\3\4") return false;
  std::string tail(kTail, '\0');
  read_at(file, std::max<off_t>(0, size_of(file) - kTail), tail.data(), tail.size());
  return !contains(tail, "PK\5\6");
}

std::optional<std::string> find_cut_short_archive(const fs::path& dir) {
  for (const auto& [name, info] : list_tree(dir)) {
    // Only these extensions count, because a temporary file such as model.pt.tmp may be left in a complete
    // checkpoint.
    if (S_ISREG(info.st_mode) && has({".pt", ".pth", ".bin", ".ckpt"}, name.extension().native()) &&
        is_cut_short_archive(dir / name))
      return name.string() + " is cut short";
  }
  return std::nullopt;
}

bool has_own_shards(const fs::path& dir) {
  return std::ranges::any_of(list_dir(dir),
                             [](const std::string& name) { return name.ends_with(".distcp"); });
}

bool has_trainer_state(const fs::path& dir) { return examine(dir / kTrainerState).has_value(); }

// This applies only to the Hugging Face Trainer. Other programs also name their folders checkpoint-N, but
// write no trainer_state.json.
std::optional<std::string> find_missing_trainer_state(const fs::path& dir, bool is_by_trainer) {
  if (!is_by_trainer || !contains(dir.filename().native(), "checkpoint-") || has_trainer_state(dir))
    return std::nullopt;
  return fmt::format("it has no {}", kTrainerState);
}

// Returns the file names without their digits, which change with the step and the number of ranks.
std::set<std::string> names_without_digits(const fs::path& dir) {
  std::set<std::string> kinds;
  for (std::string name : list_dir(dir)) {
    std::erase_if(name, is_digit);
    kinds.insert(std::move(name));
  }
  return kinds;
}

}  // namespace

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

std::optional<std::string> find_cut_short(const fs::path& path, std::span<const fs::path> others) {
  if (fs::is_regular_file(path)) {
    if (fs::file_size(path) == 0) return "it is empty";
    return is_cut_short_archive(path) ? std::optional("it is cut short") : std::nullopt;
  }
  if (!fs::is_directory(path)) return "it is neither a file nor a folder";
  if (list_dir(path).empty()) return "it is empty";
  if (examine(path / "checkpoint-is-incomplete.txt")) return "it holds checkpoint-is-incomplete.txt";
  // The file is not parsed, because it may hold NaN, which our JSON parser rejects.
  if (const auto state = read_file_if_there(path / kTrainerState); state && !trim(*state).ends_with('}'))
    return fmt::format("its {} is cut short", kTrainerState);
  if (auto problem = find_missing_trainer_state(path, std::ranges::any_of(others, has_trainer_state)))
    return problem;
  // A folder that is the only match may hold all of the program's checkpoints, and not just one.
  if (others.empty()) return has_own_shards(path) ? find_unfinished_shards(path) : std::nullopt;
  if (auto problem = find_cut_short_archive(path)) return problem;
  return find_unfinished_shards(path);
}

std::optional<std::string> find_missing_file(const fs::path& path, std::span<const fs::path> others) {
  if (!is_dir(path)) return std::nullopt;
  if (others.empty())
    return find_missing_trainer_state(path, examine(path / "training_args.bin").has_value());
  const std::set<std::string> own = names_without_digits(path);
  const std::set<std::string> usual = names_without_digits(others.front());
  if (own.size() < usual.size() && std::ranges::includes(usual, own))
    return "it lacks files that " + others.front().filename().string() + " has";
  return std::nullopt;
}

}  // namespace run::checkpoint
