#include "init/command.hpp"

#include <algorithm>
#include <ranges>

namespace run::init {
namespace {

bool differs_between_ranks(const std::string& expansion, const Strings& set_by_script) {
  if (expansion.starts_with('<') || expansion.starts_with('>') || contains(expansion, "[@]")) return false;
  if (plan::runs_command(expansion)) return !looks_for_checkpoint(expansion);
  const Strings always_differ{"RANDOM",        "SECONDS",      "HOSTNAME",       "SLURM_PROCID",
                              "SLURM_LOCALID", "SLURM_NODEID", "SLURMD_NODENAME"};
  return expansion == "$$" || std::ranges::any_of(variables_read(expansion), [&](const std::string& name) {
           return has(always_differ, name) || (is_rank_or_size_variable(name) && has(set_by_script, name));
         });
}

plan::Statements take_shared_values(plan::Words& command, size_t line, const Strings& set_by_script) {
  plan::Statements assignments;
  for (plan::Word& word : command) {
    const plan::Pieces pieces = plan::pieces_of(word.raw);
    for (const plan::Piece& piece : pieces | std::views::reverse) {
      if (!piece.is_expansion || !differs_between_ranks(piece.text, set_by_script)) continue;
      const std::string name = fmt::format("RUN_VALUE_{}", assignments.size() + 1);
      assignments.push_back({line, fmt::format("export {}={}", name, piece.text)});
      word.raw.replace(piece.offset, piece.text.size(), "${" + name + "}");
    }
  }
  return assignments;
}

void report_launcher(const Launcher& launcher, size_t line, ScriptDraft& draft) {
  if (launcher.is_kept()) {
    return draft.not_converted.add(
        {line, launcher.name},
        fmt::format(
            "it stays in run.command and starts the processes itself, since {}; to have run watch each "
            "one, take it out and set resources.ranks_per_node",
            launcher.kept_because));
  }
  const bool is_accelerate = launcher.name == "accelerate launch";
  draft.not_needed.add(
      {line, launcher.name},
      fmt::format("run starts the ranks, with torchrun's variables and a thread for each CPU{}",
                  is_accelerate ? "; accelerate's default config file is not read" : ""));
  const bool passes_local_rank = has({"deepspeed", "torch.distributed.launch"}, launcher.name) &&
                                 !launcher.options.find({"use-env", "no-local-rank"});
  if (passes_local_rank || launcher.is_mpi()) {
    draft.not_converted.add({line, passes_local_rank ? "the argument --local_rank from " + launcher.name
                                                     : launcher.name + "'s MPI variables"},
                            "the program must read RANK and LOCAL_RANK instead");
  }
  if (const WrittenOption* restarts = launcher.options.find({"max-restarts"});
      restarts && restarts->value != "0")
    draft.not_converted.add({line, restarts->text}, "run restarts only a resumable program; see [recovery]");
}

// Reports a command that may start ranks in a way that the converter cannot analyze.
void report_hidden_launchers(const LaunchLine& launch, size_t line, LineNotes& not_converted) {
  const std::string text = plan::shell_text(launch.command);
  const bool has_srun = contains_any(" " + text, {" srun ", "\"srun ", "'srun ", "/srun "});
  const auto launcher = launch.launcher ? std::nullopt : launcher_named_in(text);
  const bool is_unknown = plan::program_name(launch.program).starts_with('$') || launch.program == "eval" ||
                          (launch.is_in_shell && !launch.runs_python && !launch.launcher);
  if (has_srun || has(split(text, ' '), ":")) {
    not_converted.add({line, text},
                      "run.command must be the program of one rank; take srun and its options out of it");
  } else if (launcher) {
    not_converted.add({line, *launcher},
                      "it stays in run.command; take it out, and set resources.ranks_per_node");
  } else if ((is_unknown && !(launch.srun && launch.srun->unclear_word)) ||
             (!launch.srun && !launch.launcher && launch.program.ends_with(".sh"))) {
    not_converted.add({line, text},
                      "init cannot see what this starts; check that it has no srun or torchrun inside");
  }
}

// Whether the redirections and pipes only keep a copy of the output, or end the script if the program fails.
bool only_logs(const plan::Words& rest) {
  for (size_t at = 0; at < rest.size(); ++at) {
    if (!rest[at].is_operator) continue;
    const std::string next = at + 1 < rest.size() ? rest[at + 1].text : "";
    const bool is_harmless = rest[at].text == "||" ? has({"exit", "true", "echo"}, next)
                             : rest[at].text.starts_with('|')
                                 ? next == "tee"
                                 : contains(rest[at].text, ">") || next == "/dev/null";
    if (!is_harmless) return false;
  }
  return true;
}

}  // namespace

ConvertedCommand convert_command(const LaunchLine& launch, size_t line, const Strings& set_by_script,
                                 ScriptDraft& draft) {
  plan::Words words = launch.command;
  ConvertedCommand result;
  if (!launch.was_in_shell) result.shared_values = take_shared_values(words, line, set_by_script);
  result.text = plan::shell_text(words);
  Strings arguments;
  for (const plan::Word& word : words) arguments.push_back(escape_placeholders(word.text));
  const bool needs_bash = !std::ranges::all_of(words, &plan::Word::literal) || assigned_in(words.front()) ||
                          words.front().raw == "eval";
  draft.set("run.command", needs_bash ? Json(escape_placeholders(result.text)) : Json(arguments));

  if (launch.launcher) report_launcher(*launch.launcher, line, draft);
  report_hidden_launchers(launch, line, draft.not_converted);
  if (launch.rest.empty()) return result;
  const plan::Statement rest{line, plan::shell_text(launch.rest)};
  if (only_logs(launch.rest)) {
    draft.not_needed.add(rest, "the run folder has the output, and how the program ended");
  } else {
    draft.not_converted.add(rest, "it is left out; add it to run.command if each rank should do it");
  }
  return result;
}

bool looks_for_checkpoint(const std::string& text) {
  return contains_any(lower(text), {"resume", "ckpt", "checkpoint", "latest"}) &&
         contains_any(text, {" -f ", " -e ", " -d ", " -n ", " -s ", " -z ", "ls ", "find "});
}

}  // namespace run::init
