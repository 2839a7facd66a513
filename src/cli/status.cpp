#include <ranges>

#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/ending.hpp"
#include "store/checkpoints.hpp"
#include "store/find.hpp"
#include "supervise/standing.hpp"

namespace run::cli {
namespace {

// The latest value of each of the metrics that were logged lately.
Json latest_metrics(const store::RunFolder& folder) {
  Json metrics = Json::object();
  for (const Json& line : store::read_end_of_json_log(folder.metrics())) metrics.update(line);
  return metrics;
}

std::optional<int64_t> latest_step(const store::History& history, const Json& metrics) {
  const bool has_step = metrics.value("step", Json()).is_number_integer();
  const auto logged = has_step ? find_field<int64_t>(metrics, "step") : std::nullopt;
  for (const store::Attempt& attempt : history.attempts | std::views::reverse) {
    const bool logged_by_it = metrics.value("attempt", Json()) == attempt.number;
    if (const auto step =
            std::max({attempt.last_step, attempt.saved_step, logged_by_it ? logged : std::nullopt}))
      return step;
  }
  return logged;
}

std::string describe_metrics(const Json& metrics) {
  Strings parts;
  for (const auto& [name, value] : metrics.items()) {
    if (has({"step", "time", "attempt"}, name)) continue;
    parts.push_back(
        name + " " +
        (value.is_number_float() ? fmt::format("{:.5g}", value.get<double>()) : config::plain_text(value)));
  }
  return join(parts, "  ");
}

int show_status(const std::string& name, bool json, const Env& env) {
  const store::RunFolder folder = store::find_run(name, env);
  store::History history;
  const supervise::Standing standing =
      supervise::read_standing(folder, supervise::real_probes(folder, env), history);
  if (!standing.doubt.empty()) warn("this is by the run's own events alone: {}", standing.doubt);
  const Json metrics = latest_metrics(folder);
  const auto step = latest_step(history, metrics);
  const auto saved = store::highest_checkpoint(folder);
  if (json) {
    write_stdout(to_line({{"run_dir", folder.dir.string()},
                          {"state", name_of(standing.state)},
                          {"reason", standing.reason},
                          {"job_id", standing.job ? Json(standing.job->id) : Json()},
                          {"attempts", history.attempts.size()},
                          {"step", or_null(step)},
                          {"checkpoint_step", or_null(saved)},
                          {"checkpoint", or_null(newest_checkpoint_name(folder))},
                          {"lost_steps", history.lost_steps()},
                          {"metrics", metrics}}) +
                 "\n");
    return 0;
  }
  std::string text;
  const auto row = [&](const char* label, const std::string& value) {
    if (!value.empty()) text += fmt::format("{:<12}{}\n", label, printable(value));
  };
  const bool explained = !standing.reason.empty() && standing.state != store::State::kCompleted;
  row("run", folder.dir);
  row("state", name_of(standing.state) + (explained ? ": " + standing.reason : ""));
  row("job", standing.job.value_or(slurm::Job{}).id);
  row("attempts", std::to_string(history.attempts.size()));
  row("step", step ? std::to_string(*step) : "");
  row("checkpoint", newest_checkpoint_name(folder).value_or("none"));
  row("lost steps", step ? std::to_string(history.lost_steps()) : "");
  row("metrics", describe_metrics(metrics));
  if (const store::Attempt* attempt = history.last_troubled();
      attempt != nullptr && !attempt->ended_by_user())
    row("last fault",
        fmt::format("attempt {}: {} (`run why` has more)", attempt->number, attempt->first_cause()->detail));
  write_stdout(text);
  return 0;
}

}  // namespace

Subcommand add_status(CLI::App& app) {
  const auto options = std::make_shared<std::pair<std::string, bool>>("last", false);
  CLI::App* parser = app.add_subcommand("status", "Print a run's state, attempts, step and lost steps");
  add_run(*parser, options->first);
  parser->add_flag("--json", options->second, "Print one line of JSON");
  parser->footer("Example: run status gpt --json");
  return {parser, [options](const Invocation& invocation) {
            return show_status(options->first, options->second, invocation.env);
          }};
}

}  // namespace run::cli
