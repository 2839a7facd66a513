#include "checkpoint/own_files.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>

#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "checkpoint/cut_short.hpp"
#include "checkpoint/resume.hpp"

namespace run::checkpoint {
namespace {

using store::CheckpointFile;
using Files = std::vector<CheckpointFile>;

struct SkippedFile {
  CheckpointFile file;
  std::string reason;
  bool damaged = false;  // if false, the program failed to load it
};

struct FileChoice {
  std::optional<CheckpointFile> file;
  std::vector<SkippedFile> skipped;
};

Files list_files(const Pattern& pattern, const store::History& history) {
  for (const store::Attempt& attempt : history.attempts | std::views::reverse) {
    if (attempt.files) return in_order_written(pattern.matches(), *attempt.files);
  }
  return in_order_written(pattern.matches(), {});
}

// Returns the attempt that may have failed to load the file, or null. An attempt that wrote a new checkpoint
// must have loaded its own successfully.
const store::Attempt* attempt_that_failed_on_file(const CheckpointFile& file, const Files& now,
                                                  std::span<const store::Attempt> attempts) {
  const Files* after = &now;
  for (const store::Attempt& attempt : attempts | std::views::reverse) {
    if (!attempt.files) continue;
    const bool wrote =
        !after->empty() && std::ranges::find(*attempt.files, after->front()) == attempt.files->end();
    if (attempt.resumed_file == file && !wrote && may_have_failed_to_load(attempt)) return &attempt;
    after = &*attempt.files;
  }
  return nullptr;
}

FileChoice choose_file(const fs::path& run_dir, const Files& files,
                       std::span<const store::Attempt> attempts) {
  std::vector<fs::path> paths;
  for (const CheckpointFile& file : files) paths.push_back(run_dir / file.path);
  FileChoice choice;
  for (size_t i = 0; i < files.size(); ++i) {
    const CheckpointFile& file = files[i];
    const auto older = std::span(paths).subspan(i + 1);
    if (const auto damage = find_cut_short(paths[i], older)) {
      choice.skipped.push_back({file, *damage, /*damaged=*/true});
    } else if (const store::Attempt* failed = attempt_that_failed_on_file(file, files, attempts)) {
      const auto missing = find_missing_file(paths[i], older);
      choice.skipped.push_back(
          {file, (missing ? *missing + ", and " : "") + describe_failed_load(*failed), missing.has_value()});
    } else {
      choice.file = file;
      return choice;
    }
  }
  return std::ranges::all_of(choice.skipped, &SkippedFile::damaged) ? choice
                                                                    : choose_file(run_dir, files, {});
}

// The copy that an earlier attempt made of this version of the file, if the copy still exists.
std::optional<std::string> earlier_copy(const store::RunFolder& folder, const CheckpointFile& file,
                                        const store::History& history) {
  for (const store::Attempt& attempt : history.attempts) {
    if (!attempt.files || std::ranges::find(*attempt.files, file) == attempt.files->end()) continue;
    for (const store::PassedOver& one : attempt.passed_over) {
      if (one.path == file.path && !one.kept_as.empty() && examine(folder.dir / one.kept_as))
        return one.kept_as;
    }
  }
  return std::nullopt;
}

// Returns the new path, relative to the run folder, or an empty string if there is nothing to keep.
std::string move_or_copy_aside(const store::AttemptRef& attempt, const SkippedFile& skipped,
                               const store::History& history) {
  const store::RunFolder& folder = attempt.folder;
  const fs::path source = fs::weakly_canonical(folder.dir / skipped.file.path);
  if (!(is_dir(source) || is_file(source)) || fs::is_empty(source)) return "";
  if (const auto copy = skipped.damaged ? std::nullopt : earlier_copy(folder, skipped.file, history))
    return *copy;
  const fs::path kept =
      folder.set_aside().filename() / fmt::format("attempt-{}", attempt.number) / skipped.file.path;
  fs::path dir = folder.dir;
  for (const fs::path& part : kept.parent_path()) create_dir(dir /= part);
  const fs::path target = folder.dir / kept;
  const bool is_link = fs::is_symlink(folder.dir / skipped.file.path);
  // A rename fails across file systems, so it falls back to a copy. The copy gets its final name only when it
  // is complete.
  if (!skipped.damaged || is_link || rename(source.c_str(), target.c_str()) != 0) {
    const fs::path draft = dir / ".partial";
    remove_tree(draft);
    remove_tree(target);
    copy_tree(source, draft, CopyMode::kBytes);
    rename_path(draft, target);
    sync_path(dir);
    if (skipped.damaged) remove_tree(folder.dir / skipped.file.path);
  }
  return kept;
}

}  // namespace

Files in_order_written(Files files, const Files& before) {
  std::map<CheckpointFile, size_t> places;
  for (const CheckpointFile& file : before) places.emplace(file, places.size() + 1);
  const auto place_of = [&](const CheckpointFile& file) {
    const auto found = places.find(file);
    return found == places.end() ? 0 : found->second;
  };
  std::ranges::sort(files, [&](const CheckpointFile& a, const CheckpointFile& b) {
    if (place_of(a) != place_of(b)) return place_of(a) < place_of(b);
    // Some file systems keep only whole seconds; then step-10 is newer than step-9.
    return a.time != b.time ? a.time > b.time : strverscmp(a.path.c_str(), b.path.c_str()) > 0;
  });
  return files;
}

std::optional<CheckpointFile> newest_whole_file(const Pattern& pattern, const store::History& history) {
  return choose_file(pattern.folder().dir, list_files(pattern, history), {}).file;
}

std::optional<CheckpointFile> find_resume_file(const store::AttemptRef& attempt, const Pattern& pattern,
                                               const store::History& history, store::CoordinatorLog& log) {
  store::check_may_write(attempt);
  const Files files = list_files(pattern, history);
  const FileChoice choice = choose_file(attempt.folder.dir, files, history.attempts_since_resume());
  const bool has_run = std::ranges::any_of(history.attempts, &store::Attempt::began);
  for (const SkippedFile& one : has_run ? choice.skipped : std::vector<SkippedFile>()) {
    // An empty folder is removed, because some programs refuse to save into an existing one. It
    // stays if there is no checkpoint to resume from, since the set-up may have created it for the program.
    if (choice.file) rmdir((attempt.folder.dir / one.file.path).c_str());
    const std::string kept = move_or_copy_aside(attempt, one, history);
    warn("skipping {}: {}{}", one.file.path, one.reason, kept.empty() ? "" : "; it is kept as " + kept);
    log.passed_over({one.file.path, one.reason, kept});
  }
  log.found_files(files);
  if (choice.file) {
    log.resumed_file(*choice.file, /*fell_back=*/!std::ranges::all_of(choice.skipped, &SkippedFile::damaged));
    note("resuming from {}", choice.file->path);
  } else if ((has_run && !files.empty()) || history.has_had_checkpoint_file()) {
    warn("no valid checkpoint is left, so the program starts from the beginning");
    log.started_over();
  } else if (has_run) {
    warn("nothing matches recovery.checkpoint_glob ({}), so the program starts from the beginning",
         pattern.text());
  }
  return choice.file;
}

}  // namespace run::checkpoint
