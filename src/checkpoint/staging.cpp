#include "checkpoint/staging.hpp"

#include <fmt/format.h>

#include "base/file_tree.hpp"
#include "base/random.hpp"

namespace run::checkpoint {
namespace {

// A staging folder is .partial-ATTEMPT-..., and a scratch path has no second dash.
constexpr std::string_view kPartialPrefix = ".partial-";

std::string attempt_prefix(const store::AttemptRef& attempt) {
  return fmt::format("{}{}-{}-", kPartialPrefix, attempt.number, attempt.run_id);
}

}  // namespace

std::vector<fs::path> staging_dirs_of(const store::AttemptRef& attempt) {
  std::vector<fs::path> dirs;
  for (const std::string& name : list_dir(attempt.folder.checkpoints())) {
    if (name.starts_with(attempt_prefix(attempt))) dirs.push_back(attempt.folder.checkpoints() / name);
  }
  return dirs;
}

std::string staging_prefix(const store::AttemptRef& attempt, int repeat) {
  return attempt.folder.checkpoints() / fmt::format("{}{}-", attempt_prefix(attempt), repeat);
}

fs::path staging_dir(const store::AttemptRef& attempt, const SaveId& save) {
  return staging_prefix(attempt, save.repeat) + std::to_string(save.step);
}

fs::path create_staging_dir(const store::AttemptRef& attempt, const SaveId& save) {
  fs::path dir = staging_dir(attempt, save);
  create_dir(dir.parent_path());
  create_dir(dir);
  return dir;
}

std::optional<int64_t> step_of_staging_path(const fs::path& path) {
  for (const fs::path& part : path) {
    if (part.native().starts_with(kPartialPrefix)) return parse_count(split(part.native(), '-').back());
  }
  return std::nullopt;
}

uintmax_t staged_amount(const store::AttemptRef& attempt) {
  uintmax_t amount = 0;
  for (const fs::path& dir : staging_dirs_of(attempt)) {
    // Blocks count too, since ranks that share a file fill it without making it longer.
    for (const TreeEntry& entry : list_tree(dir))
      amount += static_cast<uintmax_t>(entry.info.st_size + entry.info.st_blocks);
  }
  return amount;
}

void remove_staging_dirs(const store::AttemptRef& attempt) {
  for (const fs::path& dir : staging_dirs_of(attempt)) remove_tree(dir);
}

fs::path scratch_path(const fs::path& checkpoints) {
  return checkpoints / fmt::format("{}{}", kPartialPrefix, random_hex(6));
}

void remove_leftovers(const fs::path& checkpoints, int before_attempt) {
  for (const std::string& name : list_dir(checkpoints)) {
    if (!name.starts_with(kPartialPrefix)) continue;
    const Strings parts = split(name.substr(kPartialPrefix.size()), '-');
    if (parts.size() == 1 || parse_count(parts.front()) < before_attempt) remove_tree(checkpoints / name);
  }
}

}  // namespace run::checkpoint
