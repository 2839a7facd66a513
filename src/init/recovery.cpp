#include "init/recovery.hpp"

#include <algorithm>

#include "base/signals.hpp"
#include "base/units.hpp"

namespace run::init {
namespace {

bool repeats_job(const std::string& text, const std::string& file_name) {
  return std::ranges::any_of(plan::commands_in(text), [&](const plan::Command& command) {
    const auto names_script = [&](const plan::Word& word) {
      return plan::program_name(word.text) == file_name ||
             contains_any(word.text, {"$0", "${0}", "BASH_SOURCE"});
    };
    return (plan::calls(command.text(), {"scontrol"}) && contains(command.text(), " requeue")) ||
           (plan::calls(command.text(), {"sbatch"}) && std::ranges::any_of(command.words, names_script));
  });
}

bool only_requeues(const std::string& text) {
  return std::ranges::all_of(plan::commands_in(text), [](const plan::Command& command) {
    return plan::calls(command.text(),
                       {"scontrol", "sbatch", "echo", "date", "exit", "wait", "sleep", "[", "[["});
  });
}

// The code that a trap runs, or the statement itself if it is not a trap.
std::string code_of(const plan::Statement& statement, const plan::Statements& script) {
  const plan::Words words = plan::shell_words(statement.text);
  if (words.size() < 2 || words[0].text != "trap") return statement.text;
  const auto function = std::ranges::find_if(
      script, [&](const plan::Statement& other) { return plan::function_in(other.text) == words[1].text; });
  return function != script.end() ? function->text : words[1].text;
}

// --signal has the form [R:][B:]SIGNAL[@SECONDS]. With B, the signal went to the script and not to the
// program.
void convert_signal(const plan::Statement& request, bool restarts, ScriptDraft& draft) {
  const plan::Statement directive{request.line, "--signal=" + request.text};
  const Strings flags = split(upper(request.text), ':');
  const Strings parts = split(flags.back(), '@');
  const std::string signal = replace_all(signal_name(signal_named(parts.front())), "SIG", "");
  const int64_t seconds = parts.size() > 1 ? parse_count(parts.back()).value_or(0) : 60;
  if (!has({"TERM", "INT", "HUP", "QUIT", "USR1", "USR2"}, signal) || seconds < 1 || seconds > UINT16_MAX)
    return draft.not_converted.add(directive, "see recovery.stop_signal and recovery.stop_margin");
  draft.set("recovery.stop_margin", format_duration(std::chrono::seconds(seconds)));
  if (flags.size() > 1 && contains(flags.front(), "B"))
    return draft.not_needed.add(directive, "run itself stops a resumable program before the time limit");
  draft.set("recovery.stop_signal", signal);
  if (!restarts)
    draft.not_converted.add(directive, "run sends it only to a program that is resumable; see [recovery]");
}

void suggest_resuming(const LaunchLine& launch, Draft& draft) {
  std::string resume_option = "--resume";
  std::string output_option;
  for (const plan::Word& word : launch.command) {
    const std::string option = word.text.starts_with("--") ? split(word.text, '=').front() : "";
    const bool is_path = contains_any(option, {"dir", "path"}) || option == "--out" || option == "--output";
    if (contains(option, "resume")) {
      resume_option = option;
    } else if (is_path && contains_any(option, {"out", "save", "ckpt", "checkpoint"})) {
      output_option = option;
    }
  }
  draft.suggest_recovery(resume_option, output_option);
  if (launch.is_in_shell)
    draft.remark("recovery",
                 "resume_args would go to bash here. Use $RUN_CHECKPOINT inside its quotes instead.");
}

}  // namespace

bool take_requeue_lines(plan::Statements& statements, const std::string& file_name, ScriptDraft& draft) {
  bool requeues_itself = false;
  plan::Statements others;
  for (const plan::Statement& statement : statements) {
    const std::string code = code_of(statement, statements);
    const bool repeats = repeats_job(code, file_name);
    requeues_itself |= repeats;
    if (repeats && only_requeues(code)) {
      draft.not_needed.add(statement, "run stops and requeues a resumable program");
    } else if (repeats) {
      draft.not_converted.add(statement, "run requeues the job itself, but does not do the rest of this");
    } else if (plan::calls(statement.text, {"trap"})) {
      draft.not_converted.add(statement, "a trap does not run; see recovery.stop_signal and notify.command");
    } else if (plan::calls(statement.text, {"sbatch"}) || contains(statement.text, "$(sbatch ")) {
      draft.not_converted.add(statement, "it submits another job; use a second run with --after");
    } else {
      others.push_back(statement);
    }
  }
  statements = std::move(others);
  return requeues_itself;
}

std::string convert_recovery(const Directives& directives, const LaunchLine& launch, bool requeues_itself,
                             ScriptDraft& draft) {
  if (requeues_itself) {
    draft.set("recovery.restart", true,
              "the script requeued itself, so the program finds its own checkpoints");
    draft.suggest("recovery.stop_signal", "USR1", "if the program saves on USR1 instead of TERM");
  } else {
    suggest_resuming(launch, draft);
  }
  if (directives.signal) convert_signal(*directives.signal, requeues_itself, draft);
  if (requeues_itself || !directives.requeue_line) return "";
  draft.suggest("recovery.restart", true,
                "the script has --requeue: does the program find its own checkpoints?");
  return fmt::format(
      "line {} has --requeue. Does the program go on from its last checkpoint when it is started again?\n"
      "  If so, set recovery.restart = true; until then it is not requeued.\n"
      "  A Trainer or Lightning script, or a program that uses run_client, needs nothing more.",
      *directives.requeue_line);
}

}  // namespace run::init
