#include "store/run_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ranges>

#include "base/error.hpp"
#include "base/random.hpp"
#include "store/git.hpp"
#include "templates/run_client.py.hpp"

namespace run::store {

std::optional<int64_t> run_number(const std::string& name) {
  const auto number = name.starts_with("run_") ? parse_count(name.substr(4)) : std::nullopt;
  return number < INT64_MAX / 2 ? number : std::nullopt;
}

std::optional<RunFolder> newest_run(const fs::path& parent) {
  std::optional<int64_t> highest;
  std::optional<RunFolder> newest;
  for (const std::string& name : list_dir(parent)) {
    if (run_number(name) <= highest) continue;
    highest = run_number(name);
    newest = {parent / name};
  }
  return newest;
}

NewRun::NewRun(const fs::path& root, const std::string& name) {
  try {
    claim(root / name);
    for (const fs::path& dir : {folder_.events(), folder_.logs()}) create_dir(dir);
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

void NewRun::claim(const fs::path& parent) {
  for (int tries_left = 3;; --tries_left) {
    try {
      make_parents(parent);
      previous_ = newest_run(parent);
      int64_t number = previous_ ? run_number(previous_->dir.filename()).value_or(0) + 1 : 1;
      while (!create_dir(parent / fmt::format("run_{}", number))) ++number;
      folder_.dir = parent / fmt::format("run_{}", number);
      return;
    } catch (const Error&) {
      // Another submit that gave up may just have removed an empty parent.
      if (tries_left == 0) throw;
    }
  }
}

void NewRun::discard() noexcept {
  std::error_code ignored;
  if (!folder_.dir.empty()) fs::remove_all(folder_.dir, ignored);
  for (const fs::path& dir : made_ | std::views::reverse) rmdir(dir.c_str());  // only if empty
}

void keep_program(const RunFolder& folder, const fs::path& source, const std::string& name,
                  const std::optional<RunFolder>& peer) {
  const Fd original = open_file(source, O_RDONLY);
  const auto is_our_copy = [&](const fs::path& path) {
    struct stat info{};
    return lstat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) && info.st_uid == geteuid() &&
           (info.st_mode & (S_IXUSR | S_IWGRP | S_IWOTH)) == S_IXUSR &&
           same_bytes(original, open_file(path, O_RDONLY));
  };
  const fs::path target = folder.program(name);
  if (is_our_copy(target)) return;
  create_dir(folder.dir / "bin");
  create_dir(target.parent_path());
  const fs::path draft = target.string() + "." + random_hex(6);
  // Never a link to the source: an upgrade may overwrite that in place.
  if (!peer || link(peer->program(name).c_str(), draft.c_str()) != 0 || !is_our_copy(draft)) {
    unlink(draft.c_str());
    const Fd copy = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, 0555);
    if (!copy_bytes(original, copy) || fsync(copy.get()) != 0) throw_errno("cannot write " + target.string());
  }
  rename_path(draft, target);
}

void keep_client(const RunFolder& folder) {
  create_dir(folder.client_dir().parent_path());
  create_dir(folder.client_dir());
  replace_file(folder.client_dir() / "run_client.py", templates::run_client_py);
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
