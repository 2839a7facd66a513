#include "submit/freeze_code.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/signals.hpp"
#include "plan/program.hpp"
#include "plan/shell.hpp"
#include "store/git.hpp"
#include "store/programs.hpp"
#include "store/snapshot.hpp"

namespace run::submit {
namespace {

bool is_binary(const fs::path& path) { return read_file(path, 4) == "\177ELF"; }

// Whether the word names a binary in the user's project, which the user may rebuild, and which still works
// when it is copied elsewhere. A binary that finds its libraries through $ORIGIN does not work then, and
// neither does the interpreter of a virtual environment.
bool is_own_binary(const std::string& word, const fs::path& cwd) {
  const fs::path path = (cwd / word).lexically_normal();
  if (!contains(word, "/") || !is_file(path) || path.filename().string().starts_with("python")) return false;
  const bool in_project =
      is_within(fs::canonical(path), store::find_project(cwd, current_env()).value_or(cwd));
  return in_project && is_binary(path) && !binary_mentions(path, "$ORIGIN");
}

// Warns if a word of the command is a path that does not lead to the snapshot's copy of the file.
void check_path(const std::string& word, const store::RunFolder& folder, const store::RunInfo& info) {
  std::error_code error;
  if (!info.snapshot_of || !contains(word, "/") || !fs::exists(info.cwd / word, error)) return;
  if (word.starts_with("..") && !is_within((info.cwd / word).lexically_normal(), *info.snapshot_of)) {
    warn("run.command names {}, which lies outside the snapshot; give its absolute path", word);
  }
  const fs::path real = fs::canonical(info.cwd / word);
  if (!word.starts_with('/') || !is_within(real, *info.snapshot_of)) return;
  const fs::path copy = folder.code() / real.lexically_relative(*info.snapshot_of);
  if (is_file(copy) && fs::canonical(copy) != real) {
    warn("run.command names {} by its absolute path, which bypasses the snapshot; make it relative", word);
  }
}

}  // namespace

Strings command_words(const config::Config& config) {
  if (config.uses_recipe() || !config.value("run.command").is_string()) return config.list("run.command");
  Strings words;
  for (const plan::Word& word : plan::shell_words(config.text("run.command"))) words.push_back(word.text);
  return words;
}

std::optional<fs::path> snapshot_source(const config::Config& config, const fs::path& cwd, bool job) {
  const auto tree = store::find_project(cwd, current_env());
  const bool runs_own_code = !config.uses_recipe() || !config.names_in("setup").empty();
  if (!config.find<bool>("run.snapshot").value_or(job && tree && runs_own_code)) return std::nullopt;
  return tree.value_or(cwd);
}

void freeze_code(const store::RunFolder& folder, const config::Config& config, store::RunInfo& info,
                 const std::optional<store::RunFolder>& peer, const Env& env) {
  const fs::path runs = store::runs_to_skip(config.text("run.root"), config.text("run.name"), info.cwd);
  info.git = store::git_state(info.cwd, runs, env);
  info.links.clear();
  if (info.snapshot_of) {
    const std::string failure = "cannot take a snapshot of " + info.snapshot_of->string() + ": ";
    try {
      info.links = store::take_snapshot(
          {*info.snapshot_of, info.cwd, runs, config.bytes("run.snapshot_file_limit"),
           config.bytes("run.snapshot_folder_limit"), config.bytes("run.snapshot_limit")},
          folder.code(), env);
    } catch (const UsageError& error) {
      throw UsageError(failure + error.what(), error.hint());
    } catch (const std::exception& error) {
      if (Signals::ending_is_pending()) throw;
      throw Error(failure + error.what(),
                  "fix that, or set run.snapshot = false to run the code where it is");
    }
  }
  freeze_program(folder, config, info, peer);
}

void freeze_program(const store::RunFolder& folder, const config::Config& config, store::RunInfo& info,
                    const std::optional<store::RunFolder>& peer) {
  const Strings words = command_words(config);
  info.program.reset();
  if (!words.empty() && config.find<bool>("run.snapshot") != false &&
      is_own_binary(words.front(), info.cwd)) {
    info.program = words.front();
    store::keep_program(folder, info.cwd / words.front(), info.program_copy(), peer);
  }
}

void explain_snapshot(const store::RunFolder& folder, const config::Config& config,
                      const store::RunInfo& info) {
  if (!info.snapshot_of) return;
  note("the run uses a snapshot of {}; relative output lands in {}", info.snapshot_of->string(),
       info.work_dir(folder).string());
  constexpr size_t kShown = 12;
  Strings links = info.links;
  std::ranges::stable_partition(links, [](const std::string& path) { return path.ends_with('/'); });
  if (!links.empty()) {
    note("linked, not copied (writing there changes the originals), and so shared with other runs: {}{}",
         abridge(links, kShown, " "), links.size() > kShown ? ", listed in run.json" : "");
  }
  for (const std::string& word : command_words(config)) {
    if (word != info.program) check_path(word.substr(word.find('=') + 1), folder, info);
  }
}

void warn_about_unfrozen_code(const store::RunFolder& folder, const config::Config& config,
                              const store::RunInfo& info) {
  if (config.find<bool>("run.snapshot") == false) return;
  Strings live;
  for (const std::string& script : plan::scripts_named_in(plan::command_text(config))) {
    const fs::path used = info.work_dir(folder) / script;
    if (is_file(used) && !is_within(fs::canonical(used), fs::canonical(folder.dir))) live.push_back(script);
  }
  for (const std::string& link : info.links) {
    const bool is_code = link.ends_with(".py") || is_file(folder.code() / link / "__init__.py");
    if (is_code && !has(live, link)) live.push_back(link);
  }
  if (live.empty()) return;
  warn("{} is not frozen, so later edits reach the job when it starts or restarts; {}", abridge(live, 5),
       info.snapshot_of
           ? "only what is in the work tree and not ignored by git is copied"
           : "submit from a git work tree, or set run.snapshot to true, or to false to accept this");
}

bool binary_mentions(const fs::path& path, std::string_view text) {
  if (!is_file(path) || access(path.c_str(), R_OK) != 0 || !is_binary(path)) return false;
  const Fd file = open_file(path, O_RDONLY);
  std::string piece(size_t{1} << 20, '\0');
  for (off_t offset = 0, size = size_of(file); offset < size;
       offset += static_cast<off_t>(piece.size() - text.size())) {
    if (contains({piece.data(), read_at(file, offset, piece.data(), piece.size())}, text)) return true;
  }
  return false;
}

}  // namespace run::submit
