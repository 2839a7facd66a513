#include "init/convert.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "init/command.hpp"
#include "init/recovery.hpp"
#include "init/set_up.hpp"
#include "init/training_line.hpp"

namespace run::init {
namespace {

class Converter {
 public:
  Converter(const std::string& text, const std::filesystem::path& file) {
    draft_.set("run.name", to_run_name(file.stem().string()));
    draft_.set_framework();
    draft_.remark("", fmt::format("From {}. Check this with `run doctor`, and start it with `run submit`.",
                                  file.filename().string()));
    check_interpreter(split(text, '\n').front());
    directives_ = convert_directives(text, draft_);
    const plan::Statements statements = plan::shell_statements(
        directives_.is_array ? replace_all(text, "SLURM_ARRAY_TASK_ID", kTaskVariable) : text, file);
    const Variables from_slurm(directives_.allocation.variables());
    auto divided = divide_at_training(statements, from_slurm, draft_.not_converted);
    if (!divided) {
      throw UsageError(file.string() + " has no line that starts a program with srun, torchrun or python",
                       "put srun before the line that trains, or start from `run init`");
    }
    script_ = std::move(*divided);
    for (auto* part : {&script_.before, &script_.after})
      requeues_itself_ |= take_requeue_lines(*part, file.filename(), draft_);
    for (const plan::Statement& statement : script_.before)
      std::ranges::move(variables_set(statement.text), std::back_inserter(set_by_script_));
  }

  Conversion convert(const std::filesystem::path& cwd) {
    const LaunchLine& launch = script_.launch;
    const size_t line = script_.training.line;
    const bool chooses_gpus = has(set_by_script_, "CUDA_VISIBLE_DEVICES") ||
                              contains(script_.training.text, "CUDA_VISIBLE_DEVICES");
    const ConvertedResources resources = convert_resources(directives_, launch, line, chooses_gpus, draft_);
    const ConvertedCommand command = convert_command(launch, line, set_by_script_, draft_);
    plan::Statements kept = write_set_up(command, cwd);
    kept.push_back({line, command.text});
    for (const plan::Statement& statement : kept) check_inputs(statement, resources.allocation);
    check_launch_variables(resources.ranks);
    for (const plan::Statement& statement : script_.after) leave_out(statement);

    Conversion result{.before = resources.before, .after = resources.after};
    result.question = convert_recovery(directives_, launch, requeues_itself_, draft_);
    result.not_converted = draft_.not_converted.list();
    result.not_needed = draft_.not_needed.list();
    if (!result.not_converted.empty())
      draft_.remark("", "Not converted:\n  " + join(result.not_converted, "\n  "));
    result.config = draft_.toml();
    return result;
  }

 private:
  void check_interpreter(const std::string& first_line) {
    if (!first_line.starts_with("#!")) return;
    plan::Words words = plan::shell_words(first_line.substr(2));
    for (plan::Word& word : words) word.text = plan::program_name(word.text);
    if (!plan::has_word(words, {"bash", "sh"})) {
      draft_.not_converted.add({1, first_line}, "the script was read as bash, which now runs its lines");
    } else if (plan::has_word(words, {"-l", "--login", "-el", "-le"})) {
      draft_.not_converted.add(
          {1, first_line}, "setup.job is not a login shell; source your profile there if the job needs it");
    }
  }

  plan::Statements write_set_up(const ConvertedCommand& command, const std::filesystem::path& cwd) {
    const LaunchLine& launch = script_.launch;
    plan::Statements statements = script_.before;
    statements.insert(statements.end(), command.shared_values.begin(), command.shared_values.end());
    if (const auto& folder = directives_.folder)
      statements.insert(statements.begin(), {folder->line, "cd " + shell_quote(folder->text)});
    if (directives_.is_array)
      draft_.append("setup.job", fmt::format("export {}={{params.task}}", kTaskVariable));
    if (launch.keeps_launcher() && !has(set_by_script_, "OMP_NUM_THREADS"))
      draft_.set("env.OMP_NUM_THREADS", "1",
                 "else each process of " + launch.launcher->name + " would take all CPUs");
    SetUpNeeds needs{command.text, script_.training.text, {"OMP_NUM_THREADS"}, cwd};
    if (!launch.srun) needs.overwritten.emplace_back("CUDA_VISIBLE_DEVICES");
    return convert_set_up(statements, needs, draft_);
  }

  // Reports a kept statement if it reads an argument or a Slurm variable that is missing or different in a
  // run.
  void check_inputs(const plan::Statement& statement, const Allocation& allocation) {
    if (!plan::function_in(statement.text) &&
        (uses_arguments(statement.text) || plan::calls(statement.text, {"getopts", "shift"}))) {
      draft_.not_converted.add(statement,
                               "a run has no script arguments: put them in [params], and use {params.NAME}");
    }
    if (plan::calls(statement.text, {"srun"}) && allocation.tasks() != directives_.allocation.tasks()) {
      draft_.not_converted.add(
          statement, fmt::format("srun now starts {} by default, and not {}",
                                 count_of(allocation.tasks(), "task"), directives_.allocation.tasks()));
    }
    auto before = directives_.allocation.variables();
    auto after = allocation.variables();
    for (const std::string& name : variables_read(statement.text)) {
      const bool task_count_was_implied = before[name].empty() && name != "SLURM_CPUS_PER_TASK";
      if (name.starts_with("SLURM_ARRAY_")) {
        draft_.not_converted.add(statement, fmt::format("${} is not the same in a run; see [sweep]", name));
      } else if (before[name] != after[name] && !task_count_was_implied) {
        const auto shown = [](const std::string& value) { return value.empty() ? "not set" : value; };
        draft_.not_converted.add(statement, fmt::format("${} was {}, and is now {}", name,
                                                        shown(before[name]), shown(after[name])));
      }
    }
  }

  // Reports the variables with which the script controlled srun, torchrun or the number of ranks.
  void check_launch_variables(int64_t ranks) {
    const auto world_size = script_.variables.value_of({.raw = "$WORLD_SIZE"});
    for (const plan::Statement& statement : script_.before) {
      for (const std::string& name : variables_set(statement.text)) {
        const bool sets_rank_count =
            name.starts_with("PET_") || has({"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NNODES",
                                             "SLURM_JOB_NUM_NODES", "SLURM_NTASKS_PER_NODE"},
                                            name);
        if (sets_rank_count) {
          draft_.not_converted.add(statement, "[resources] decides the number of ranks; check it");
        } else if (name == "WORLD_SIZE" && !script_.launch.launcher && world_size != std::to_string(ranks)) {
          draft_.not_converted.add(
              statement, fmt::format("run sets it to {}, the number of ranks that it starts", ranks));
        }
      }
    }
  }

  void leave_out(const plan::Statement& statement) {
    const plan::Words words = plan::shell_words(statement.text);
    const auto assignment = assignment_in(statement.text);
    const bool only_reports = has({"wait", "exit", "echo", "date"}, words[0].text) &&
                              std::ranges::none_of(words, &plan::Word::is_operator);
    if (only_reports || (assignment && has({"$!", "$?"}, assignment->value))) {
      draft_.not_needed.add(statement, "run watches the program, and records its end");
    } else {
      draft_.not_converted.add(statement,
                               "it follows the training: use notify.command, or a second run with --after");
    }
  }

  ScriptDraft draft_;
  Directives directives_;
  DividedScript script_;
  Strings set_by_script_;  // the variables that are set before the training command
  bool requeues_itself_ = false;
};

}  // namespace

Conversion convert_script(const std::string& script, const std::filesystem::path& file,
                          const std::filesystem::path& cwd) {
  return Converter(script, file).convert(cwd);
}

}  // namespace run::init
