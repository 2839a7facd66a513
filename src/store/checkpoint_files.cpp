#include "store/checkpoint_files.hpp"

#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "base/diagnosis.hpp"
#include "store/checkpoints.hpp"

namespace run::store {
namespace {

std::string whole_pattern(const RunFolder& folder, const std::string& pattern) {
  std::string text;
  for (const char c : folder.dir.string())
    text += contains("\\*?[", {&c, 1}) ? std::string{'\\', c} : std::string{c};
  return text + "/" + pattern;
}

// Empty, or a zip archive without its closing record. torch.save writes zip archives.
bool is_cut_short(const fs::path& path, off_t size) {
  if (size == 0) return true;
  constexpr off_t kTail = 66 << 10;  // the record and the longest comment
  const Fd file = open_file(path, O_RDONLY);
  std::string head(4, '\0');
  read_at(file, 0, head.data(), head.size());
  if (head != "PK\3\4") return false;
  std::string tail(kTail, '\0');
  read_at(file, std::max<off_t>(0, size - kTail), tail.data(), tail.size());
  return !contains(tail, "PK\5\6");
}

// It ended as a program does that cannot load a file, and for no reason that points elsewhere.
bool may_have_failed_to_load(const Attempt& attempt) {
  if (!attempt.fault || attempt.stop || attempt.last_step) return false;
  const Fault& fault = *attempt.fault;
  const bool crashed = fault.cause == cause::kSignal && !contains(fault.detail, "SIGKILL") &&
                       !contains(fault.detail, "SIGTERM");
  return (fault.cause == cause::kExit || crashed) && !is_echo(fault) && fault.blame != Blame::kNode;
}

}  // namespace

std::vector<CheckpointFile> find_checkpoint_files(const RunFolder& folder, const std::string& pattern) {
  glob_t matches{};
  glob(whole_pattern(folder, pattern).c_str(), GLOB_NOSORT, nullptr, &matches);
  const Strings paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  std::vector<CheckpointFile> files;
  for (const fs::path path : paths) {
    struct stat info{};
    if (stat(path.c_str(), &info) != 0 || (S_ISREG(info.st_mode) && is_cut_short(path, info.st_size)))
      continue;
    files.push_back(
        {path.lexically_relative(folder.dir),
         static_cast<double>(info.st_mtim.tv_sec) + (static_cast<double>(info.st_mtim.tv_nsec) / 1e9)});
  }
  // Some file systems keep only whole seconds; then step-10 is newer than step-9.
  std::ranges::sort(files, [](const CheckpointFile& a, const CheckpointFile& b) {
    return a.time != b.time ? a.time > b.time : strverscmp(a.path.c_str(), b.path.c_str()) > 0;
  });
  return files;
}

std::optional<CheckpointFile> pick_checkpoint_file(const std::vector<CheckpointFile>& files,
                                                   std::span<const Attempt> earlier) {
  for (const CheckpointFile& file : files) {
    bool tried = false;
    for (size_t i = 0; i < earlier.size(); ++i) {
      // An attempt that wrote a newer file had loaded its own.
      const auto after = i + 1 < earlier.size() ? earlier[i + 1].mark.file_time : files.front().time;
      tried |= earlier[i].resumed_file == file && after <= earlier[i].mark.file_time &&
               may_have_failed_to_load(earlier[i]);
    }
    if (!tried) return file;
  }
  return files.empty() ? std::nullopt : std::optional(files.front());
}

bool belongs_to_checkpoint(const RunFolder& folder, const std::string& pattern, const fs::path& path) {
  return !is_within(path, folder.logs()) &&
         fnmatch((whole_pattern(folder, pattern) + "*").c_str(), path.c_str(), 0) == 0;
}

Mark read_mark(const RunFolder& folder, const std::optional<std::string>& pattern) {
  const auto files = pattern ? find_checkpoint_files(folder, *pattern) : std::vector<CheckpointFile>();
  return {highest_checkpoint(folder), files.empty() ? std::nullopt : std::optional(files.front().time)};
}

}  // namespace run::store
