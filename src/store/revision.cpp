#include "store/revision.hpp"

#include <fmt/format.h>

#include <ranges>

#include "base/error.hpp"
#include "base/file_tree.hpp"

namespace run::store {

Revision::~Revision() {
  try {
    for (const Change& change : changes_ | std::views::reverse) {
      if (!is_file(change.backup)) remove_tree(change.path);
      if (fs::exists(change.backup)) rename_path(change.backup, change.path);
    }
  } catch (const std::exception& error) {
    report(error);
  }
}

fs::path Revision::set_aside(const fs::path& dir) {
  fs::path backup = backup_of(dir);
  if (fs::exists(dir)) rename_path(dir, backup);
  changes_.push_back({dir, backup, true});
  return backup;
}

void Revision::save(const fs::path& file, bool lasting) {
  if (const auto contents = read_file_if_there(file)) replace_file(backup_of(file), *contents);
  changes_.push_back({file, backup_of(file), lasting});
}

void Revision::keep() {
  for (const Change& change : std::exchange(changes_, {})) {
    std::error_code ignored;
    if (!change.lasting) fs::remove(change.backup, ignored);
  }
}

fs::path Revision::backup_of(const fs::path& path) const {
  return path.parent_path() /
         fmt::format("{}{}{}{}", path.stem().string(), kMark, launch_, path.extension().string());
}

}  // namespace run::store
