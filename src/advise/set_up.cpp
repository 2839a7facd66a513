#include "advise/set_up.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "advise/launch_line.hpp"
#include "base/files.hpp"

namespace run::advise {
namespace {

bool looks_for_checkpoint(const std::string& text) {
  return contains_any(lower(text), {"resume", "ckpt", "checkpoint", "latest"}) &&
         contains_any(text, {" -f ", " -e ", " -d ", " -n ", " -s ", " -z ", "ls ", "find "});
}

// A line of set-up that fails ends the run, which a test that comes out false never did.
std::string harmless(const std::string& text) {
  const bool tests = text.starts_with('[') || text.starts_with("test ") ||
                     (assignment_in(text) && looks_for_checkpoint(text));
  return tests && !contains(text, "||") ? shell_text(shell_words(text)) + " || true" : text;
}

}  // namespace

std::optional<Assignment> assignment_in(const std::string& statement) {
  const Words words = shell_words(statement);
  const bool exported = words.size() == 2 && words.front().text == "export";
  const auto name = words.size() == 1 || exported ? assigned_in(words.back()) : std::nullopt;
  return name ? std::optional(Assignment{*name, words.back(), exported}) : std::nullopt;
}

bool is_requeue_hack(const std::string& statement) {
  return contains(statement, "scontrol requeue") ||
         (contains(statement, "sbatch ") && contains(statement, "$0"));
}

bool SetUp::job_uses(const std::string& name) const {
  return std::ranges::any_of(job_, [&](const std::string& line) {
    const Words words = shell_words(line);
    return uses_variable(line, name) ||
           (words.front().text == "export" && std::ranges::find(words, name, &Word::text) != words.end());
  });
}

Strings SetUp::set_for_ranks(const Words& words) const {
  Strings names;
  for (const Word& word : words) {
    const auto name = assigned_in(word);
    if (name && uses_variable(for_ranks_, *name) && !has(names, *name)) names.push_back(*name);
  }
  return names;
}

void SetUp::add_for_ranks(const std::string& line) {
  for_ranks_ += "\n" + line;
  rank_.push_back(line);
}

void SetUp::add_before(const Statement& statement) {
  const std::string& text = statement.text;
  const Words words = shell_words(text);
  const std::string& program = words.front().text;
  const bool simple = std::ranges::none_of(words, &Word::is_operator);
  if (is_requeue_hack(text) || (program == "trap" && !contains(text, "EXIT")))
    return leftovers_.skip(statement, "run stops and requeues a resumable program");
  if (program == "trap")
    return leftovers_.give_up(statement, "use notify.command for what is to follow the run");
  if (program == "set" && simple)
    return leftovers_.skip(statement, "a line of set-up that fails ends the run");
  if (program == "echo" && simple && contains(text, "$")) return leftovers_.skip(statement, "it only prints");
  if (!contains(split(text, '\n').front(), "()"))
    leftovers_.check_arguments(statement);  // a function has its own
  if (program == "cd" && words.size() >= 2 && (simple || (words.size() > 2 && words[2].text == "||")))
    return add_cd(statement, words[1]);

  // setup.job runs once in an allocation, and a restart must look again.
  const Strings names = set_for_ranks(words);
  if (!names.empty() && looks_for_checkpoint(text)) {
    add_for_ranks(harmless(text));
    if (std::ranges::none_of(names, [&](const std::string& name) { return job_uses(name); })) return;
  }
  if (const auto assignment = assignment_in(text)) return add_assignment(statement, *assignment);
  for (const std::string& name : names) {
    if (!contains(text, "export " + name)) job_.push_back("export " + name);
  }
  job_.push_back(harmless(text));
}

void SetUp::add_assignment(const Statement& statement, const Assignment& assignment) {
  const std::string& name = assignment.name;
  if (has({"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK", "LOCAL_RANK", "NODE_RANK", "LOCAL_WORLD_SIZE"},
          name))
    return leftovers_.skip(statement, "run sets it");
  const bool ranks_use_it = uses_variable(for_ranks_, name);
  const bool is_used = ranks_use_it || job_uses(name);
  // One that the environment has already is exported anyway.
  const bool reaches_programs = assignment.exported || uses_variable(assignment.word.raw, name) ||
                                name.ends_with("PATH") || has({"HOME", "TMPDIR", "LANG"}, name);
  if (!is_used && (!reaches_programs || has({"LAUNCHER", "CMD", "PROGRAM", "SCRIPT_ARGS"}, name)))
    return leftovers_.skip(statement, "nothing uses it any more");
  const bool for_libraries =
      has({"NCCL", "GLOO", "TORCH", "OMP", "FI", "PYTORCH", "WANDB"}, split(name, '_').front());
  if (for_libraries && assignment.exported && assignment.word.literal && !is_used && !has(in_env_, name)) {
    in_env_.push_back(name);
    return draft_.set("env." + name, assignment.value());
  }
  if (assignment.is_array()) {  // bash cannot export one
    if (ranks_use_it) add_for_ranks(statement.text);
    if (job_uses(name)) job_.push_back(statement.text);
    return;
  }
  job_.push_back((ranks_use_it && !assignment.exported ? "export " : "") + harmless(statement.text));
}

// Only a relative path leads into the snapshot.
void SetUp::add_cd(const Statement& statement, const Word& folder) {
  const std::string text = replace_all(replace_all(folder.text, "${SLURM_SUBMIT_DIR}", cwd_.string()),
                                       "$SLURM_SUBMIT_DIR", cwd_.string());
  const fs::path target = (cwd_ / text).lexically_normal();
  const bool is_inside = text.find_first_of("$`~") == std::string::npos && is_within(target, cwd_);
  const std::string relative = target.lexically_relative(cwd_);
  if (is_inside && (relative == "." || relative == "./"))
    return leftovers_.skip(statement, "the program starts in the folder that you submit from");
  if (!is_inside)
    leftovers_.give_up(
        statement,
        "it is kept, but leads past the snapshot of your code; better submit from there, and remove it");
  job_.push_back(fmt::format(R"(builtin cd {} && export RUN_WORK_DIR="$PWD")",
                             is_inside ? shell_quote(relative) : folder.raw));
  changes_folder_ = true;
}

void SetUp::write() {
  if (changes_folder_) rank_.emplace_back(R"(cd "$RUN_WORK_DIR")");
  for (const std::string& line : job_ | std::views::reverse) draft_.append("setup.job", line);
  for (const std::string& line : rank_ | std::views::reverse) draft_.append("setup.rank", line);
}

}  // namespace run::advise
