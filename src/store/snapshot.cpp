#include "store/snapshot.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <unordered_set>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/signals.hpp"
#include "store/frozen_git.hpp"
#include "store/git.hpp"
#include "store/run_folder.hpp"

namespace run::store {
namespace {

// Python's caches are left out, because runs of different code would otherwise share them.
bool is_git_or_cache(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return name == ".git" || name == "__pycache__" || contains(path, "__pycache__/");
}

bool is_run_folder(const fs::path& dir) {
  return is_file(RunFolder{dir}.info()) && is_dir(RunFolder{dir}.events());
}

// Returns permissions that give no one more access to the copy than they have to the folder. With
// `with_parents`, it also takes the folders above into account.
mode_t mode_for_copy(const fs::path& dir, bool with_parents) {
  struct stat info{};
  mode_t mode = stat(dir.c_str(), &info) == 0 ? (info.st_mode & kDirMode) | S_IRWXU : S_IRWXU;
  if (!with_parents || dir == dir.parent_path()) return mode;
  const mode_t above = mode_for_copy(dir.parent_path(), true);
  if ((above & S_IXOTH) == 0) mode &= ~mode_t{S_IRWXO};
  if ((above & (S_IXGRP | S_IXOTH)) == 0) mode &= ~mode_t{S_IRWXG};
  return mode;
}

// A file takes at least one block on the disk.
int64_t size_on_disk(int64_t size) { return std::max<int64_t>(size, 4096); }

std::string without_slash(std::string path) {
  if (path.ends_with('/')) path.pop_back();
  return path;
}

// Paths here are relative to the source, and "" is the source itself.
class Snapshot {
 public:
  Snapshot(const SnapshotOptions& options, fs::path target, const Env& env)
      : options_(options), target_(std::move(target)), env_(env) {}

  Strings take() {
    create_dir(target_, mode_for_copy(options_.source, true));
    add_dir("");
    const std::string cwd =
        options_.cwd == options_.source ? "" : options_.cwd.lexically_relative(options_.source).string();
    if (!cwd.empty() && !is_dir(target_ / cwd)) make_dir(cwd);
    std::ranges::sort(links_);
    return links_;
  }

 private:
  fs::path source(const std::string& path) const {
    return path.empty() ? options_.source : options_.source / path;
  }
  static std::string child(const std::string& dir, const std::string& name) {
    return dir.empty() ? name : dir + "/" + name;
  }

  bool is_skipped(const std::string& path) const {
    return is_git_or_cache(path) || source(path) == options_.runs || source(path) == own_config_;
  }

  // Whether the folder must not become a link. A link to a folder that holds the run root would bring the
  // runs into the snapshot, and a link to one that holds the working directory would let the program run
  // outside it.
  bool must_not_be_link(const std::string& dir) const {
    return is_within(options_.runs, source(dir)) || is_within(options_.cwd, source(dir));
  }

  void add_dir(const std::string& dir) {
    if (find_work_tree(source(dir)) == source(dir)) return add_work_tree(dir);
    if (is_run_folder(source(dir))) return;
    make_dir(dir);
    for (const std::string& name : list_dir(source(dir))) add(child(dir, name), /*check_size=*/true);
  }

  void add_work_tree(const std::string& top) {
    const GitFiles files = list_git_files(source(top), options_.runs, env_);
    make_dir(top);
    for (const std::string& path : files.tracked) add(child(top, path), /*check_size=*/false);

    // git lists a folder of only ignored files both as untracked and as ignored.
    const std::set<std::string> ignored(files.ignored.begin(), files.ignored.end());
    const auto is_ignored = [&](const fs::path& path) {
      const std::string name = path.lexically_relative(source(top));
      return ignored.contains(name) || ignored.contains(name + "/");
    };
    for (const std::string& listed : files.untracked_dirs) {
      const std::string dir = without_slash(child(top, listed));
      if (is_skipped(dir) || must_not_be_link(dir) || ignored.contains(listed)) continue;
      if (exceeds_folder_limit(dir, is_ignored)) link(dir);
    }
    for (const std::string& path : files.untracked) {
      // Run folders of another run root are left out.
      if (path.ends_with("/run.json") && is_run_folder(source(child(top, path)).parent_path()))
        done_.insert(fs::path(child(top, path)).parent_path());
    }
    for (const std::string& path : files.untracked)
      add(without_slash(child(top, path)), /*check_size=*/false);
    for (const std::string& path : files.ignored) link(without_slash(child(top, path)));
    // Empty folders are untracked too, and a program may count on them.
    for (const std::string& listed : files.untracked_dirs) {
      const std::string dir = without_slash(child(top, listed));
      if (!is_skipped(dir) && !is_done(dir)) make_dir(dir);
    }
    Strings links;
    for (const std::string& link : links_) {
      if (link.starts_with(child(top, ""))) links.push_back(link.substr(child(top, "").size()));
    }
    freeze_repository(source(top), target_ / top, links, env_);
  }

  // Whether a copy of the folder would exceed the limit. It stops looking as soon as the limit is passed.
  bool exceeds_folder_limit(const std::string& dir,
                            const std::function<bool(const fs::path&)>& is_ignored) const {
    int64_t bytes = 0;
    std::error_code error;
    fs::recursive_directory_iterator entry(source(dir), fs::directory_options::skip_permission_denied, error);
    for (const fs::recursive_directory_iterator end; !error && entry != end; entry.increment(error)) {
      std::error_code unreadable;
      if (is_ignored(entry->path()) || entry->path().filename() == ".git") {
        entry.disable_recursion_pending();
      } else if (!entry->is_symlink(unreadable) && entry->is_regular_file(unreadable)) {
        const auto size = static_cast<int64_t>(entry->file_size(unreadable));
        if (!unreadable && size <= options_.file_limit) bytes += size_on_disk(size);
      }
      if (bytes > options_.folder_limit) return true;
    }
    return false;
  }

  // Whether the path, or a folder above it, has already been copied, linked or left out as a whole.
  bool is_done(std::string path) const {
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      if (done_.contains(path)) return true;
    }
    return false;
  }

  // git still lists the files of a tracked folder that has been replaced by a link.
  bool is_behind_link(const std::string& path) const {
    const size_t slash = path.rfind('/');
    if (slash == std::string::npos) return false;
    const std::string parent = path.substr(0, slash);
    return !dirs_.contains(parent) && (fs::is_symlink(source(parent)) || is_behind_link(parent));
  }

  void count(const std::string& path, int64_t size) {
    if (Signals::ending_is_pending()) throw Error("interrupted");
    bytes_by_top_[path.substr(0, path.find('/'))] += size_on_disk(size);
    bytes_ += size_on_disk(size);
    if (bytes_ <= options_.total_limit) return;
    const auto largest =
        std::ranges::max_element(bytes_by_top_, {}, [](const auto& entry) { return entry.second; });
    throw UsageError(
        fmt::format("it would copy more than run.snapshot_limit, most of it from {}", largest->first),
        "add the data to .gitignore, so that it is linked instead of copied, or raise the limit");
  }

  void add(const std::string& path, bool check_size) {
    struct stat info{};
    // A tracked file may have been deleted.
    if (is_git_or_cache(path) || is_done(path) || source(path).parent_path() == own_config_ ||
        lstat(source(path).c_str(), &info) != 0)
      return;
    if (is_behind_link(path)) return;
    if (S_ISDIR(info.st_mode)) {
      if (is_skipped(path)) return;
      const bool readable = access(source(path).c_str(), R_OK | X_OK) == 0;
      if (!readable || (check_size && !must_not_be_link(path) &&
                        exceeds_folder_limit(path, [](const fs::path&) { return false; })))
        return link(path);
      add_dir(path);
    } else if (S_ISLNK(info.st_mode)) {
      add_symlink(path);
    } else if (!S_ISREG(info.st_mode) || info.st_size > options_.file_limit || !copy(path, info)) {
      return link(path);
    }
    done_.insert(path);
  }

  // Returns false if the file cannot be read.
  bool copy(const std::string& path, const struct stat& info) {
    const Fd from(open(source(path).c_str(), O_RDONLY | O_CLOEXEC));
    if (!from) return false;
    count(path, info.st_size);
    make_parent(path);
    const Fd to = open_file(target_ / path, O_WRONLY | O_CREAT | O_EXCL, (info.st_mode & kDirMode) | S_IRUSR);
    const std::array times{info.st_atim, info.st_mtim};
    // NFS reports a full quota on close, so the result of `close` is checked below.
    Fd written(dup(to.get()));
    if (!copy_bytes(from, to) || futimens(to.get(), times.data()) != 0 || close(written.release()) != 0) {
      throw_errno("cannot write " + (target_ / path).string());
    }
    return true;
  }

  // A link to a path in the source is redirected into the snapshot. Any other link keeps its target.
  void add_symlink(const std::string& path) {
    const fs::path dir = source(path).parent_path();
    const fs::path destination = (dir / fs::read_symlink(source(path))).lexically_normal();
    if (destination / "" == options_.runs / "") return;  // with or without a slash at the end
    const bool inside = is_within(destination, options_.source) && !is_within(destination, options_.runs);
    make_parent(path);
    fs::create_symlink(inside ? destination.lexically_relative(dir) : dir / fs::read_symlink(source(path)),
                       target_ / path);
  }

  void link(const std::string& path) {
    std::error_code error;
    if (is_skipped(path) || is_done(path) || fs::equivalent(source(path), options_.runs, error)) return;
    if (must_not_be_link(path) || dirs_.contains(path)) {
      make_dir(path);
      // The folder that the program runs in holds code, ignored or not.
      if (source(path) == options_.cwd) return add_dir(path);
      for (const std::string& name : list_dir(source(path))) link(child(path, name));
      return;
    }
    make_parent(path);
    fs::create_symlink(source(path), target_ / path);
    links_.push_back(is_dir(source(path)) ? path + "/" : path);
    done_.insert(path);
  }

  void make_parent(const std::string& path) {
    if (const size_t slash = path.rfind('/'); slash != std::string::npos) make_dir(path.substr(0, slash));
  }

  void make_dir(const std::string& dir) {
    if (dir.empty() || dirs_.contains(dir)) return;
    make_parent(dir);
    create_dir(target_ / dir, mode_for_copy(source(dir), false));
    dirs_.insert(dir);
  }

  const SnapshotOptions& options_;
  fs::path target_;
  const Env& env_;
  // The user's config folder is never copied, because it holds the secret key.
  fs::path own_config_ = fs::weakly_canonical(user_config_dir(env_).value_or(""));
  std::unordered_set<std::string> dirs_;  // the folders created in the target
  std::unordered_set<std::string> done_;
  Strings links_;
  std::map<std::string, int64_t> bytes_by_top_;
  int64_t bytes_ = 0;
};

}  // namespace

fs::path runs_to_skip(const fs::path& root, const std::string& name, const fs::path& cwd) {
  const fs::path real = fs::weakly_canonical(root);
  return is_within(cwd, real) ? real / name : real;
}

Strings take_snapshot(const SnapshotOptions& options, const fs::path& target, const Env& env) {
  const fs::path partial = target.parent_path() / ("." + target.filename().string() + ".partial");
  remove_tree(partial);
  try {
    Strings links = Snapshot(options, partial, env).take();
    rename_path(partial, target);
    return links;
  } catch (const std::exception&) {
    remove_tree(partial);
    throw;
  }
}

void clone_snapshot(const fs::path& snapshot, const fs::path& target) {
  static const Strings kSources{".py", ".pyi", ".sh", ".c",   ".cc", ".cpp",
                                ".cu", ".cuh", ".h",  ".hpp", ".jl", ".rs"};
  create_dir(target, mode_for_copy(snapshot, /*with_parents=*/false));
  for (const fs::directory_entry& entry : fs::directory_iterator(snapshot)) {
    const fs::path copy = target / entry.path().filename();
    if (entry.is_symlink()) {
      fs::copy_symlink(entry, copy);
    } else if (entry.is_directory()) {
      clone_snapshot(entry, copy);
    } else if (!has(kSources, copy.extension().native()) || link(entry.path().c_str(), copy.c_str()) != 0) {
      fs::copy_file(entry, copy);
      fs::last_write_time(copy, entry.last_write_time());
    }
  }
}

}  // namespace run::store
