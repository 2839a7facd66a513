#include "store/run_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ranges>

#include "base/error.hpp"

namespace run::store {
namespace {

// In pieces: a worker that makes the folder stays small for the rest of the run.
constexpr size_t kPiece = size_t{64} << 10;

std::string piece_of(const Fd& file, off_t offset) {
  std::string piece(kPiece, '\0');
  piece.resize(read_at(file, offset, piece.data(), piece.size()));
  return piece;
}

bool same_contents(const fs::path& one, const fs::path& other) {
  const Fd a = open_file(one, O_RDONLY);
  const Fd b = open_file(other, O_RDONLY);
  const off_t size = size_of(a);
  bool same = size == size_of(b);
  for (off_t offset = 0; same && offset < size; offset += kPiece)
    same = piece_of(a, offset) == piece_of(b, offset);
  return same;
}

void copy_file(const fs::path& source, const fs::path& target, mode_t mode) {
  const Fd from = open_file(source, O_RDONLY);
  const Fd to = open_file(target, O_WRONLY | O_CREAT | O_EXCL, mode);
  for (off_t offset = 0, size = size_of(from); offset < size; offset += kPiece) {
    if (!write_all(to.get(), piece_of(from, offset))) throw_errno("cannot write " + target.string());
  }
  if (fsync(to.get()) != 0) throw_errno("cannot write " + target.string());
}

}  // namespace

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
    for (const fs::path& dir : {folder_.dir / "bin", folder_.events(), folder_.logs()}) create_dir(dir);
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

void NewRun::add_program(const fs::path& source, const std::string& name) const {
  const fs::path target = folder_.program(name);
  // Never a link to the source: an upgrade may overwrite that in place.
  if (previous_ && link(previous_->program(name).c_str(), target.c_str()) == 0) {
    struct stat info{};
    const bool ours = lstat(target.c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
                      info.st_uid == geteuid() && (info.st_mode & (S_IXUSR | S_IWGRP | S_IWOTH)) == S_IXUSR;
    if (ours && same_contents(source, target)) return;
    unlink(target.c_str());
  }
  copy_file(source, target, 0555);
}

void write_info(const RunFolder& folder, const Json& fields) {
  Json info{{"format", kFolderFormat}};
  info.update(fields);
  replace_file(folder.info(), to_pretty(info));
}

Json read_info(const RunFolder& folder) {
  const auto text = read_file_if_there(folder.info());
  if (!text) {
    throw UsageError(folder.dir.string() + " is not a run folder: it has no run.json",
                     "give a folder that `run submit` printed, such as runs/gpt/run_3");
  }
  Json info = Json::parse(*text, nullptr, false);
  if (!info.is_object() || !info["format"].is_number_integer() || !info["cwd"].is_string()) {
    throw UsageError(folder.info().string() + " is damaged",
                     "restore it, or copy it from another run of this config");
  }
  if (info["format"] > kFolderFormat) {
    throw UsageError(fmt::format("{} has format {}, and this run reads up to {}", folder.dir.string(),
                                 to_line(info["format"]), kFolderFormat),
                     "use a later version, such as " + folder.program("run").string());
  }
  return info;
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
