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

// Expands the pattern to paths relative to the root. A part without a wildcard is not checked, so a path may
// not exist.
std::vector<fs::path> expand(const fs::path& root, const fs::path& pattern) {
  std::vector<fs::path> paths(1);
  bool is_literal = true;
  for (const fs::path& part : pattern) {
    std::vector<fs::path> deeper;
    for (const fs::path& path : paths) {
      refresh(root / path);
      if (is_literal) check_not_dangling(root / path);
      for (const std::string& name : names_for(root / path, part)) deeper.push_back(path / name);
    }
    paths = std::move(deeper);
    is_literal &= !has_wildcard(part);
  }
  return paths;
}

}  // namespace

double last_written(const fs::path& path) {
  refresh_tree(path);
  const auto info = examine_target(path);
  double time = info ? modification_time(*info) : 0;
  for (const TreeEntry& entry : list_tree(path)) time = std::max(time, modification_time(entry.info));
  return time;
}

Pattern::Pattern(store::RunFolder folder, std::string text)
    : folder_(std::move(folder)), text_(std::move(text)) {
  for (const fs::path& part : fs::path(text_).relative_path()) {
    if (!part.empty() && part != ".") parts_ /= part;
  }
}

std::vector<store::CheckpointFile> Pattern::matches() const {
  std::vector<store::CheckpointFile> files;
  for (const fs::path& path : expand(folder_.dir, parts_)) {
    const auto info =
        path.empty() || is_written_by_run(path) ? std::nullopt : examine_target(folder_.dir / path);
    if (info && (S_ISDIR(info->st_mode) || !text_.ends_with('/')))
      files.push_back({path, last_written(folder_.dir / path)});
  }
  return files;
}

// Whether `run` itself wrote the path. This cannot exclude whole folders such as logs/, checkpoints/ or the
// snapshot, because a program may save its checkpoints there.
bool Pattern::is_written_by_run(const fs::path& relative) const {
  const fs::path path = folder_.dir / relative;
  const fs::path top = folder_.dir / *relative.begin();
  const auto is_one_of = [](const fs::path& one, std::initializer_list<fs::path> others) {
    return std::ranges::find(others, one) != others.end();
  };
  const store::RunFolder& run = folder_;
  if (contains(top.filename().native(), store::Revision::kMark) ||
      is_one_of(top, {run.config(), run.script(), run.info(), run.metrics(), run.report(), run.exports(),
                      run.not_attached(), run.events(), run.evaluation_template(), run.set_aside(),
                      run.client_dir().parent_path(), run.environment(0).parent_path(),
                      run.profile(0).parent_path()}))
    return true;
  if (top == run.evaluations() && has_wildcard(*parts_.begin())) return true;
  if (top == run.code()) return path == top || has_wildcard(*parts_.begin());
  if (path == run.checkpoints()) return examine(path / "last" / "manifest.json").has_value();
  return is_one_of(path, {run.logs(), run.tensorboard()}) ||
         path.filename().native().starts_with(store::kTensorBoardPrefix) ||
         (path.parent_path() == run.logs() && path.extension() == ".log");
}

std::vector<Pattern::Place> Pattern::places() const {
  std::vector<Place> places{{{}, folder_.dir}};
  try {
    fs::path so_far;
    for (const fs::path& part : parts_) {
      for (const fs::path& path : expand(folder_.dir, so_far /= part)) {
        if (fs::is_symlink(folder_.dir / path))
          places.push_back({path, fs::weakly_canonical(folder_.dir / path)});
      }
    }
  } catch (const std::exception&) {
    return places;  // the program cannot write there either
  }
  return places;
}

bool Pattern::covers(const std::vector<Place>& places, const fs::path& file) const {
  return std::ranges::any_of(places, [&](const Place& place) {
    if (!is_within(file, place.real)) return false;
    const fs::path name = file == place.real ? place.name : place.name / file.lexically_relative(place.real);
    return fnmatch((parts_.native() + "*").c_str(), name.c_str(), 0) == 0 && !is_written_by_run(name);
  });
}

}  // namespace run::checkpoint
