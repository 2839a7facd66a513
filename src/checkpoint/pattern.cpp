#include "checkpoint/pattern.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "store/revision.hpp"

namespace run::checkpoint {
namespace {

bool has_wildcard(const fs::path& part) { return part.native().find_first_of("*?[\\") != std::string::npos; }

// Follows links. Returns nothing if the path does not exist.
std::optional<FileInfo> examine_target(const fs::path& path) {
  FileInfo info{};
  if (stat(path.c_str(), &info) == 0) return info;
  if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
  throw_errno("cannot examine " + path.string());
}

// The names in the folder that one part of the pattern allows.
Strings names_for(const fs::path& dir, const fs::path& part) {
  if (!has_wildcard(part)) return {part};
  Strings names = list_dir(dir);
  std::erase_if(
      names, [&](const std::string& name) { return fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) != 0; });
  return names;
}

// A folder's own time does not change when a file in it is rewritten.
double last_written(const fs::path& path, const FileInfo& info) {
  double time = modification_time(info);
  if (!S_ISDIR(info.st_mode)) return time;
  for (const TreeEntry& entry : list_tree(path)) time = std::max(time, modification_time(entry.info));
  return time;
}

}  // namespace

std::vector<store::CheckpointFile> Pattern::matches() const {
  std::vector<fs::path> paths(1);
  bool is_literal = true;
  for (const fs::path& part : fs::path(text_).relative_path()) {
    if (part.empty() || part == ".") continue;
    std::vector<fs::path> deeper;
    for (const fs::path& path : paths) {
      const fs::path dir = folder_.dir / path;
      if (is_literal && examine(dir) && !examine_target(dir))
        throw Error(dir.string() + " is a link to a folder that is not there", "mount or create that folder");
      for (const std::string& name : names_for(dir, part)) deeper.push_back(path / name);
    }
    paths = std::move(deeper);
    is_literal &= !has_wildcard(part);
  }
  std::vector<store::CheckpointFile> files;
  for (const fs::path& path : paths) {
    const auto info = path.empty() || is_runs_own(path) ? std::nullopt : examine_target(folder_.dir / path);
    if (info && (S_ISDIR(info->st_mode) || !text_.ends_with('/')))
      files.push_back({path, last_written(folder_.dir / path, *info)});
  }
  return files;
}

// A program may well save under logs/, checkpoints/ or the snapshot that it runs in.
bool Pattern::is_runs_own(const fs::path& relative) const {
  const fs::path path = folder_.dir / relative;
  const fs::path top = folder_.dir / *relative.begin();
  const auto is_one_of = [](const fs::path& one, std::initializer_list<fs::path> others) {
    return std::ranges::find(others, one) != others.end();
  };
  const store::RunFolder& run = folder_;
  if (contains(top.filename().native(), store::Revision::kMark) ||
      is_one_of(top, {run.config(), run.script(), run.info(), run.metrics(), run.report(), run.events(),
                      run.set_aside(), run.client_dir().parent_path(), run.environment(0).parent_path(),
                      run.profile(0).parent_path()}))
    return true;
  if (top == run.code()) return path == top || has_wildcard(*fs::path(text_).relative_path().begin());
  if (path == run.checkpoints()) return examine(path / "last" / "manifest.json").has_value();
  return is_one_of(path, {run.logs(), run.tensorboard()}) ||
         (path.parent_path() == run.logs() && path.extension() == ".log");
}

bool Pattern::covers(const fs::path& file) const {
  // The folders before the first wildcard may be links to another file system.
  fs::path fixed;
  fs::path rest;
  const fs::path pattern = fs::path(text_).lexically_normal().relative_path();
  for (const fs::path& part : pattern.has_filename() ? pattern : pattern.parent_path()) {
    if (!rest.empty() && !has_wildcard(rest)) fixed /= std::exchange(rest, {});
    rest /= part;
  }
  std::error_code unreadable;
  const fs::path real = fs::weakly_canonical(folder_.dir / fixed, unreadable);
  const fs::path below = file.lexically_relative(real);
  return !unreadable && !below.empty() && *below.begin() != ".." && !is_runs_own(fixed / below) &&
         fnmatch((rest.native() + "*").c_str(), below.c_str(), 0) == 0;
}

}  // namespace run::checkpoint
