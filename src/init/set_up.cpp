#include "init/set_up.hpp"

#include <algorithm>
#include <deque>
#include <ranges>

#include "base/files.hpp"
#include "init/command.hpp"

namespace run::init {
namespace {

// Appends `|| true` to a test. A set-up line that fails ends the run, but a false test did not end the
// script.
std::string allowed_to_fail(const plan::Statement& statement) {
  const std::string& text = statement.text;
  const bool tests = text.starts_with('[') || text.starts_with("test ") ||
                     (assignment_in(text) && looks_for_checkpoint(text));
  const plan::Words words = plan::shell_words(text);
  const bool can_append = !contains(text, "||") && !contains(text, "<<") && !words.back().is_operator;
  return tests && can_append && !statement.must_succeed ? plan::shell_text(words) + " || true" : text;
}

// Returns true for `set -euo pipefail` or `set -x`, but not for `set -a` or `set -- a b`.
bool only_sets_strictness(const plan::Words& words) {
  return words[0].text == "set" &&
         std::ranges::all_of(words | std::views::drop(1), [](const plan::Word& word) {
           return has({"pipefail", "errexit", "nounset", "xtrace"}, word.text) ||
                  (word.text != "--" && word.text.find_first_not_of("+-euxvoE") == std::string::npos);
         });
}

bool changes_folder(const std::string& text) { return plan::calls(text, {"cd", "pushd", "popd"}); }

bool have_common_item(const Strings& some, const Strings& others) {
  return std::ranges::find_first_of(some, others) != some.end();
}

// Goes through the statements from last to first, so that it knows which variables later lines use.
class SetUpConverter {
 public:
  SetUpConverter(const plan::Statements& statements, const SetUpNeeds& needs, ScriptDraft& draft)
      : statements_(statements),
        needs_(needs),
        draft_(draft),
        rank_code_(needs.command),
        removed_code_(needs.launch_line) {}

  plan::Statements convert() {
    for (const plan::Statement& statement : statements_ | std::views::reverse) add(statement);
    pass_folder_to_ranks();
    pass_variables_to_ranks();
    for (const std::string& line : job_) draft_.append("setup.job", escape_placeholders(line));
    for (const std::string& line : rank_) draft_.append("setup.rank", escape_placeholders(line));
    return kept_;
  }

 private:
  template <typename Test>
  bool any_job_line(const Test& test) const {
    return std::ranges::any_of(job_, test);
  }

  bool job_mentions(const std::string& name) const {
    return any_job_line([&](const std::string& line) {
      return uses_variable(line, name) || plan::has_word(plan::shell_words(line), {name}) ||
             contains(line, name + "+=");
    });
  }

  void keep(const plan::Statement& statement, std::string text) {
    kept_.push_back(statement);
    job_.push_front(std::move(text));
  }

  void drop(const plan::Statement& statement, const std::string& reason) {
    removed_code_ += "\n" + statement.text;
    draft_.not_needed.add(statement, reason);
  }

  void add(const plan::Statement& statement) {
    const std::string& text = statement.text;
    const plan::Words words = plan::shell_words(text);
    const bool is_simple = std::ranges::none_of(words, &plan::Word::is_operator);
    if (only_sets_strictness(words))
      return draft_.not_needed.add(statement, "a line of set-up that fails ends the run");
    if (words[0].text == "echo" && is_simple && contains(text, "$") && variables_set(text).empty())
      return draft_.not_needed.add(statement, "it only prints");
    if (words[0].text == "cd" && words.size() > 1 &&
        (is_simple || (words.size() > 2 && words[2].text == "||")))
      return add_cd(statement, words[1]);
    if (can_move_to_ranks(text)) {
      kept_.push_back(statement);
      rank_code_ += "\n" + text;
      return rank_.push_front(allowed_to_fail(statement));
    }
    if (const auto assignment = assignment_in(text)) return add_assignment(statement, *assignment);
    keep(statement, allowed_to_fail(statement));
  }

  // setup.job runs once in an allocation, but each restart has to look for the checkpoint again.
  bool can_move_to_ranks(const std::string& text) const {
    const Strings names = variables_set(text);
    if (!looks_for_checkpoint(text) || !have_common_item(names, variables_read(rank_code_))) return false;
    const bool has_effects =
        plan::function_in(text) || contains(replace_all(text, ">/dev/null", ""), " >") ||
        plan::calls(text, {"rm", "mv", "cp", "mkdir", "rsync", "touch", "srun", "python", "exit", "cd"});
    return !has_effects && !any_job_line([&](const std::string& later) {
      return have_common_item(names, variables_read(later)) ||
             have_common_item(names, variables_set(later)) ||
             have_common_item(variables_read(text), variables_set(later)) || changes_folder(later);
    });
  }

  void add_assignment(const plan::Statement& statement, const Assignment& assignment) {
    const std::string& name = assignment.name;
    if (is_rank_variable(name)) return add_rank_variable(statement, assignment);
    const bool is_used =
        uses_variable(rank_code_, name) || job_mentions(name) || any_job_line(runs_unseen_code);
    // A program may read an exported variable, unless that only held a part of the command line.
    const bool holds_command = launcher_named_in(assignment.value) || has({"CMD", "PROGRAM"}, name);
    const bool may_be_exported = assignment.exported || name.ends_with("PATH") ||
                                 has({"CUDA", "OMP", "NCCL", "SLURM"}, split(name, '_').front()) ||
                                 uses_variable(assignment.value, name);
    if (!is_used && uses_variable(removed_code_, name) && (holds_command || !may_be_exported) &&
        !exports_all())
      return drop(statement, "only the converted lines used it");
    if (is_used || !can_move_to_env(assignment)) return keep(statement, allowed_to_fail(statement));
    draft_.set("env." + name, escape_placeholders(plan::shell_words(assignment.value).front().text));
  }

  bool exports_all() const {
    return std::ranges::any_of(statements_, [](const plan::Statement& one) {
      return one.text.starts_with("set ") && !only_sets_strictness(plan::shell_words(one.text));
    });
  }

  // [env] applies after setup.job, so no later line may read or set the variable.
  bool can_move_to_env(const Assignment& assignment) const {
    const plan::Words value = plan::shell_words(assignment.value);
    const auto mentions = [&](const plan::Statement& one) {
      return has(variables_set(one.text), assignment.name);
    };
    return has({"NCCL", "GLOO", "TORCH", "OMP", "FI", "PYTORCH", "WANDB"},
               split(assignment.name, '_').front()) &&
           assignment.exported && !assignment.appends && value.size() == 1 && value[0].literal &&
           std::ranges::count_if(statements_, mentions) == 1 && !any_job_line([](const std::string& later) {
             return !assignment_in(later) || contains(later, "$(");
           });
  }

  void add_rank_variable(const plan::Statement& statement, const Assignment& assignment) {
    const plan::Pieces value = plan::pieces_of(assignment.value);
    if (assignment.name == "MASTER_ADDR" && value.size() > 1 && !value.back().is_expansion) {
      draft_.not_converted.add(
          statement, fmt::format(R"(to use that network, set launch.master_addr = "{{first_host}}{}")",
                                 value.back().text));
    } else if (!job_mentions(assignment.name)) {
      drop(statement, "run sets it");
    }
    // The variable is kept without `export`, because a worker that sees RANK assumes that torchrun started
    // it.
    if (job_mentions(assignment.name)) keep(statement, assignment.name + "=" + assignment.value);
  }

  // The path is made relative if possible, because an absolute path would leave the code snapshot.
  void add_cd(const plan::Statement& statement, const plan::Word& folder) {
    const fs::path& cwd = needs_.cwd;
    const std::string text = replace_all(replace_all(folder.text, "${SLURM_SUBMIT_DIR}", cwd.string()),
                                         "$SLURM_SUBMIT_DIR", cwd.string());
    const bool is_first =
        &*std::ranges::find_if(statements_, changes_folder, &plan::Statement::text) == &statement;
    const bool is_certain = text.find_first_of("$`~*") == std::string::npos && text != "-";
    const fs::path target = (cwd / text).lexically_normal();
    const std::string relative = target.lexically_relative(cwd);
    const bool is_inside = is_certain && is_within(target, cwd) && (is_first || !text.starts_with('/'));
    if (is_inside && is_first && (relative == "." || relative == "./"))
      return draft_.not_needed.add(statement, "the program starts in the folder that you submit from");
    if (!is_inside) {
      draft_.not_converted.add(
          statement,
          "it is kept, but may leave the snapshot of your code; remove it, and submit from that folder");
    }
    keep(statement, "builtin cd " + (is_inside ? shell_quote(relative) : folder.raw));
  }

  void pass_folder_to_ranks() {
    if (std::ranges::none_of(kept_, changes_folder, &plan::Statement::text)) return;
    job_.emplace_back(R"(export RUN_WORK_DIR="$PWD")");
    rank_.emplace_front(R"(cd "$RUN_WORK_DIR")");
  }

  // A rank runs in a different bash process than the job script, so it sees only exported variables.
  void pass_variables_to_ranks() {
    const auto is_set = [&](const std::string& name) {
      return any_job_line([&](const std::string& line) { return has(variables_set(line), name); });
    };
    Strings to_export;
    Strings to_declare;
    std::ranges::copy_if(needs_.overwritten, std::back_inserter(to_declare), is_set);
    for (const std::string& name : variables_read(rank_code_)) {
      const auto sources = [](const std::string& line) { return plan::calls(line, {"source", ".", "eval"}); };
      const bool is_inherited =
          name.starts_with("SLURM_") || has({"HOME", "USER", "PWD"}, name) || is_rank_variable(name);
      if (is_inherited || !(is_set(name) || any_job_line(sources))) continue;
      if (contains(rank_code_, name + "[") ||
          any_job_line([&](const std::string& line) { return contains(line, name + "=("); })) {
        to_declare.push_back(name);
      } else if (!any_job_line(
                     [&](const std::string& line) { return line.starts_with("export " + name + "="); })) {
        to_export.push_back(name);
      }
    }
    if (!to_export.empty()) job_.push_back("export " + join(to_export, " "));
    if (to_declare.empty()) return;
    // bash cannot export an array, but it can export the text that declares one.
    job_.push_back(
        fmt::format(R"sh(export RUN_VARIABLES="$(declare -p {} 2>/dev/null)")sh", join(to_declare, " ")));
    rank_.emplace_front(R"(eval "$RUN_VARIABLES")");
  }

  const plan::Statements& statements_;
  const SetUpNeeds& needs_;
  ScriptDraft& draft_;
  std::string rank_code_;     // all the bash that runs in a rank
  std::string removed_code_;  // the bash that the config no longer has
  std::deque<std::string> job_;
  std::deque<std::string> rank_;
  plan::Statements kept_;
};

}  // namespace

plan::Statements convert_set_up(const plan::Statements& statements, const SetUpNeeds& needs,
                                ScriptDraft& draft) {
  return SetUpConverter(statements, needs, draft).convert();
}

}  // namespace run::init
