#include "doctor/checks.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/mounts.hpp"
#include "base/random.hpp"
#include "plan/node_counts.hpp"
#include "plan/program.hpp"
#include "plan/script.hpp"
#include "slurm/cluster.hpp"
#include "slurm/library.hpp"
#include "slurm/sbatch.hpp"
#include "submit/enqueue.hpp"
#include "submit/freeze_code.hpp"
#include "submit/new_run.hpp"
#include "supervisor/program_source.hpp"

namespace run::doctor {
namespace {

// The job's script in a temporary file, for sbatch --test-only.
class TrialScript {
 public:
  TrialScript(const config::Config& config, const Env& env)
      : path(fs::temp_directory_path() / ("run-doctor-" + random_hex(6))),
        sbatch_env(submit::sbatch_env_for(config, env)) {
    create_file(path, plan::render_script(submit::future_job(config)), 0600);
  }
  TrialScript(const TrialScript&) = delete;
  TrialScript& operator=(const TrialScript&) = delete;
  ~TrialScript() { unlink(path.c_str()); }

  const fs::path path;
  const Env sbatch_env;
};

slurm::Answer try_submitting(const config::Config& config, const Env& env) {
  const TrialScript script(config, env);
  return slurm::test_submit(script.path, script.sbatch_env);
}

// Returns a text like "2026-03-07T04:12:09", or nothing if sbatch has given no estimate.
std::optional<std::string> estimated_start(const slurm::Answer& answer) {
  constexpr std::string_view kBefore = "to start at ";
  const size_t at = answer.message.find(kBefore);
  if (at == std::string::npos) return std::nullopt;
  const std::string rest = answer.message.substr(at + kBefore.size());
  return rest.substr(0, std::min(rest.find(" using"), rest.find(" a using")));
}

std::string on_one_line(const slurm::Answer& answer) {
  return replace_all(replace_all(answer.message, "sbatch: ", ""), "\n", "; ");
}

}  // namespace

Finding check_root(const config::Config& config) {
  const fs::path root = config.text("run.root");
  fs::path dir = root;
  for (std::error_code error; !fs::exists(dir, error) && dir != dir.parent_path();) dir = dir.parent_path();
  // A full quota shows only when something is written.
  const fs::path trial = dir / (".run-doctor-" + random_hex(6));
  try {
    create_file(trial, "x");
    unlink(trial.c_str());
  } catch (const Error& error) {
    const std::string what = error.what();
    return {"run root", Severity::kProblem,
            fmt::format("cannot write to {}{}", dir.string(), what.substr(what.rfind(':'))),
            "set run.root to a folder that you can write to"};
  }
  const std::string type = mount_holding(fs::canonical(dir)).type;
  const std::string detail = fmt::format("{} is writable, on {}", root.string(), type);
  if (!has({"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "tmpfs", "overlay", "f2fs"}, type))
    return {"run root", Severity::kOk, detail};
  return {"run root", Severity::kWarning, detail + ", which is this machine's own unless it is exported",
          "every node must see it: `run doctor --live` finds out; else set run.root to a shared folder"};
}

Finding check_command(const config::Config& config, const Env& env) {
  if (config.uses_recipe()) {
    try {
      return {"command", Severity::kOk, submit::find_trainer(config, env)};
    } catch (const Error& error) {
      return {"command", Severity::kProblem, error.what(), error.hint()};
    }
  }
  const Strings words = submit::command_words(config);
  const bool moves = contains(join(config.list("setup.rank"), "\n"), "cd ");
  const bool set_up = !config.names_in("setup").empty() || config.has("env.PATH") ||
                      config.has("launch.wrapper") || config.has("slurm.srun_args");
  for (const std::string& word : words) {
    if (word.starts_with('-') && word != "-u") break;
    if (has({"torchrun", "srun", "mpirun"}, word))
      return {"command", Severity::kWarning, "run.command has " + word + ", but run starts every rank itself",
              "give it only the program of one rank"};
    if (!word.ends_with(".py") || word.find_first_of("${~") != std::string::npos || is_file(word)) continue;
    return {"command", moves || (set_up && word.starts_with('/')) ? Severity::kWarning : Severity::kProblem,
            fmt::format("there is no {} in {}", word, fs::current_path().string()),
            "submit from the program's folder, or change run.command"};
  }
  const std::string program = words.empty() ? "" : words.front();
  if (program.find_first_of("${(=") != std::string::npos ||
      has({"", "cd", "source", ".", "export", "exec", "set", "if", "for"}, program))
    return {"command", Severity::kWarning, "which program it starts shows only on the nodes",
            "`run submit --local` tries it here"};
  const auto found =
      contains(program, "/")
          ? (access(program.c_str(), X_OK) == 0 ? std::optional(fs::path(program)) : std::nullopt)
          : find_program(program, env);
  if (found)
    return {"command", Severity::kOk,
            found->string() + (set_up ? ", unless the set-up leads to another" : "")};
  const std::string problem =
      is_file(program) ? program + " cannot be run as it is" : "there is no " + program + " here";
  if (set_up)
    return {"command", Severity::kWarning, problem + ", though the set-up may bring it",
            "`run doctor --live` tries the set-up"};
  return {"command", Severity::kProblem, problem,
          is_file(program) ? "start it with ./, and chmod +x it"
                           : "load it in setup.job, as with module load or conda activate, or give its path"};
}

Finding check_resumes(const config::Config& config) {
  const std::string source = supervisor::read_program_source(config, ".");
  const bool is_told =
      contains(source, "RUN_DIR") || std::ranges::any_of(config.settings(), [](const auto& entry) {
        return !entry.first.starts_with("recovery.") &&
               contains(lower(to_line(entry.second.value)), "run_dir");
      });
  if (config.has("recovery.checkpoint_glob") && !is_told) {
    return {"recovery", Severity::kWarning,
            "recovery.checkpoint_glob looks in {run_dir}, but nothing tells the program to save there",
            "put {run_dir} into run.command, as in --out {run_dir}/ckpt"};
  }
  if (plan::framework_in(source) && !plan::is_expected_to_resume(config, source) &&
      config.resumable() != false) {
    return {"recovery", Severity::kWarning,
            fmt::format("the program trains with {}, which run can save, stop and resume at the right sample",
                        plan::framework_in(source).value_or("")),
            R"(set run.framework = "auto"; the script needs no change)"};
  }
  if (config.resumable() == true) return {"recovery", Severity::kOk, "the program is restarted and requeued"};
  if (config.resumable() == false)
    return {"recovery", Severity::kOk, "recovery.restart is false, so a fault ends the run"};
  if (plan::is_expected_to_resume(config, source)) {
    return {"recovery", Severity::kOk,
            fmt::format("the program uses {}, so it is restarted and requeued",
                        contains(source, "run_client") ? "run_client" : "a framework that run attaches to")};
  }
  return {"recovery", Severity::kWarning,
          "unless the program uses run_client, run::train or run.framework, a fault or the time limit ends "
          "the run",
          "use one of those, or set recovery.checkpoint_glob and recovery.resume_args"};
}

Finding check_libslurm(const Env& env) {
  if (const auto version = slurm::Library(env).version())
    return {"libslurm", Severity::kOk, fmt::format("libslurm.so.{} loads", *version)};
  return {"libslurm", Severity::kWarning,
          "none of a known version loads, so run uses Slurm's commands, which is a little slower",
          "if there is one, name it in RUN_LIBSLURM"};
}

std::optional<Finding> check_queue_limit(const config::Config& config, int64_t jobs, const Env& env) {
  const TrialScript script(config, env);
  const int64_t wanted = std::min(jobs, slurm::read_array_limit(""));
  const int64_t room = slurm::room_in_queue(script.path, script.sbatch_env, wanted);
  if (room == wanted || room == 0) return std::nullopt;  // `check_with_sbatch` reports a full queue
  return Finding{
      "sweep", Severity::kWarning,
      fmt::format("the sweep needs {}, but your limit on submitted jobs has room for only {}, so its "
                  "points will take turns in fewer jobs",
                  count_of(jobs, "job"), room),
      "for more at once, set sweep.pack, or choose a slurm.qos with a higher limit"};
}

submit::Findings estimate_starts(const config::Config& config, const Env& env) {
  const plan::NodeCounts counts = plan::NodeCounts::of(config);
  if (!counts.can_shrink() && !config.has("resources.min_time")) return {};
  std::vector<Json> times{config.find<Json>("resources.time").value_or(Json())};
  if (config.has("resources.min_time")) times.push_back(config.value("resources.min_time"));
  submit::Findings findings;
  for (const size_t nodes : std::set<size_t, std::greater<>>{counts.full(), counts.fewest()}) {
    for (const Json& time : times) {
      Json shape{{"resources.nodes", nodes},
                 {"resources.time", time},
                 {"resources.min_nodes", nullptr},
                 {"resources.min_time", nullptr}};
      if (nodes < counts.full()) shape["resources.spare_nodes"] = 0;
      const slurm::Answer answer = try_submitting(config::with_values(config, shape), env);
      const std::string estimate =
          estimated_start(answer).value_or(answer.refused ? "never: " + on_one_line(answer) : "unknown");
      findings.push_back(
          {"start", answer.refused ? Severity::kWarning : Severity::kOk,
           fmt::format("{} for {}: {}", count_of(static_cast<int64_t>(nodes), "node"),
                       time.is_null() ? "the default time" : config::plain_text(time), estimate)});
    }
  }
  if (config.has("resources.min_time"))
    findings.push_back({"start", Severity::kOk,
                        "these estimates leave backfill out, which may start a short job much sooner"});
  return findings;
}

Finding check_with_sbatch(const config::Config& config, const Env& env) {
  const slurm::Answer answer = try_submitting(config, env);
  const std::string said = on_one_line(answer);
  if (answer.refused && slurm::is_unreachable(answer))
    return {"sbatch", Severity::kWarning, "it could not check the job: " + said, "try again later"};
  if (answer.refused)
    return {"sbatch", Severity::kProblem, "it would refuse the job: " + said,
            "change [resources] or [slurm]; `run submit --dry-run` shows what it asks for"};
  const auto start = estimated_start(answer);
  return {"sbatch", Severity::kOk,
          "it would take the job" + (start ? ", to start at " + *start + " by its estimate" : "")};
}

}  // namespace run::doctor
