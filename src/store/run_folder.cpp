#include "store/run_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ranges>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "store/git.hpp"

namespace run::store {

bool RunFolder::is_point() const {
  const fs::path parent = dir.parent_path();
  return number_after(kSweepPrefix, parent.filename().native()) && is_file(parent / kSweepFile);
}

fs::path RunFolder::root() const {
  return (is_point() ? dir.parent_path() : dir).parent_path().parent_path();
}

std::string RunFolder::label() const {
  const fs::path parent = dir.parent_path();
  const std::string own = parent.filename().native() + "/" + dir.filename().native();
  return is_point() ? parent.parent_path().filename().native() + "/" + own : own;
}

std::optional<int64_t> number_after(std::string_view prefix, std::string_view name) {
  const auto number = name.starts_with(prefix) ? parse_count(name.substr(prefix.size())) : std::nullopt;
  return number < INT64_MAX / 2 ? number : std::nullopt;
}

void check_format(const fs::path& dir, int format, int supported, const std::string& hint) {
  if (format <= supported) return;
  throw UsageError(fmt::format("{} has format {}, but this version of run reads only formats up to {}",
                               dir.string(), format, supported),
                   hint);
}

void lay_out(const RunFolder& folder) {
  for (const fs::path& dir : {folder.dir, folder.events(), folder.logs()}) create_dir(dir);
}

NewRun::NewRun(const fs::path& root, const std::string& name, std::string_view prefix) {
  try {
    claim(root / name, prefix);
    if (prefix == kRunPrefix) lay_out(folder_);
    // So that `git add .` does not pick up checkpoints and snapshots.
    if (find_work_tree(folder_.dir)) replace_file(folder_.dir / ".gitignore", "*\n");
  } catch (const Error& error) {
    discard();
    throw UsageError(error.what(), "set run.root to a folder that you can write to");
  }
}

NewRun::~NewRun() {
  if (!kept_) discard();
}

void NewRun::make_parents(const fs::path& dir) {
  if (is_dir(dir)) return;
  make_parents(dir.parent_path());
  // These follow the umask, since a group may share a root.
  if (create_dir(dir, 0777)) made_.push_back(dir);
}

void NewRun::claim(const fs::path& parent, std::string_view prefix) {
  for (int tries_left = 3;; --tries_left) {
    try {
      make_parents(parent);
      int64_t highest = 0;
      int64_t removed = 0;
      for (const std::string& name : list_dir(parent)) {
        removed = std::max(removed, number_after(std::string(kRemovedPrefix) += prefix, name).value_or(0));
        const auto number = number_after(prefix, name);
        if (!number || *number < highest) continue;
        highest = *number;
        previous_ = {parent / name};
      }
      highest = std::max(highest, removed);
      const auto numbered = [&](int64_t number) { return parent / fmt::format("{}{}", prefix, number); };
      while (!create_dir(numbered(++highest))) continue;
      folder_.dir = numbered(highest);
      return;
    } catch (const Error&) {
      // A concurrent submit that failed may just have removed an empty parent folder, so try again.
      if (tries_left == 0) throw;
    }
  }
}

void NewRun::discard() noexcept {
  if (!folder_.dir.empty()) remove_tree(folder_.dir);
  for (const fs::path& dir : made_ | std::views::reverse) rmdir(dir.c_str());  // only if empty
}

void reserve_number_of(const fs::path& dir) {
  const std::string name = dir.filename();
  const std::string marker = std::string(kRemovedPrefix) + name.substr(0, name.find('_') + 1);
  const auto number = number_after(marker.substr(kRemovedPrefix.size()), name);
  if (!number) return;
  for (const std::string& other : list_dir(dir.parent_path())) {
    const auto reserved = number_after(marker, other);
    if (reserved > number) return;
    if (reserved) fs::remove(dir.parent_path() / other);
  }
  open_file(dir.parent_path() / (marker + std::to_string(*number)), O_WRONLY | O_CREAT);
}

void check_owned(const RunFolder& folder) {
  struct stat info{};
  if (stat(folder.dir.c_str(), &info) != 0) throw_errno("cannot examine " + folder.dir.string());
  if (info.st_uid != geteuid()) {
    throw UsageError(
        fmt::format("{} belongs to another user (id {})", folder.dir.string(), info.st_uid),
        "it holds programs that would run as you; if you trust them, resume a copy of the folder");
  }
}

}  // namespace run::store
