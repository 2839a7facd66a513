#include <algorithm>

#include "base/diagnosis.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/ending.hpp"
#include "cli/waiting.hpp"
#include "view/checkpoints.hpp"

namespace run::cli {
namespace {

struct LatestFault {
  Fault fault;
  const store::Attempt* attempt = nullptr;  // null if it came between attempts
};

std::optional<LatestFault> latest_fault(const store::History& history, const supervise::Standing& standing) {
  const store::Attempt* troubled = history.last_troubled();
  const store::Attempt* current = history.current_attempt();
  const bool unexplained =
      standing.vanished && (current == nullptr || current != troubled || current->verdict);
  if (unexplained && (standing.state == store::State::kFailed || troubled == nullptr))
    return LatestFault{supervise::fault_of(standing),
                       current != nullptr && !current->verdict ? current : nullptr};
  if (troubled == nullptr) return std::nullopt;
  LatestFault finding{*troubled->first_cause(), troubled};
  if (!finding.fault.step) finding.fault.step = troubled->last_step;
  if (troubled->overdue) {
    finding.fault.detail += ", and was killed when it had not stopped in time";
    finding.fault.hint =
        "have the program save and exit when it is told to stop, or raise recovery.stop_timeout";
  }
  return finding;
}

// A run can go wrong without any fault: its loss diverges, or it has to do without a checkpoint.
std::optional<LatestFault> latest_trouble(const store::History& history,
                                          const supervise::Standing& standing) {
  auto finding = latest_fault(history, standing);
  if (finding && standing.state == store::State::kFailed) return finding;
  if (const auto step = view::diverged_step(history)) return LatestFault{divergence_at(*step)};
  if (finding &&
      (finding->attempt == nullptr || !finding->attempt->ended_by_user() || finding->attempt->overdue))
    return finding;
  const Strings fall_backs = view::describe_fall_backs(history);
  if (fall_backs.empty()) return finding;
  return LatestFault{{.cause = cause::kCheckpoint, .detail = fall_backs.back()}};
}

Json as_json(const store::RunFolder& folder, const LatestFault& finding, const store::History& history,
             const supervise::Standing& standing) {
  Json json = finding.fault;
  json.erase("blame");
  if (!finding.fault.log.empty()) json["log"] = (folder.logs() / finding.fault.log).string();
  for (Json& value : json) {
    if (value.is_string() && value.get<std::string>().empty()) value = nullptr;
  }
  json["attempt"] = finding.attempt != nullptr ? Json(finding.attempt->number) : Json();
  json["time"] = finding.fault.time > 0 ? Json(finding.fault.time) : Json();
  json["state"] = name_of(standing.state);
  json["run_dir"] = folder.dir.string();
  json.update(view::fall_backs_json(history));
  return json;
}

std::string as_text(const store::RunFolder& folder, const LatestFault& finding,
                    const store::History& history) {
  const Fault& fault = finding.fault;
  Strings when{"cause " + fault.cause};
  if (finding.attempt != nullptr) when.push_back(fmt::format("attempt {}", finding.attempt->number));
  if (fault.step) when.push_back(fmt::format("after step {}", *fault.step));
  if (fault.time > 0) when.push_back(format_time(fault.time));
  std::string text = fault.detail + "\n  " + join(when, ", ") + quoted_log(fault);
  if (!fault.log.empty()) text += "\n  log: " + (folder.logs() / fault.log).string();
  if (!fault.hint.empty()) text += "\n  hint: " + fault.hint;
  if (finding.attempt != nullptr && finding.attempt->verdict) {
    const store::Verdict& verdict = *finding.attempt->verdict;
    if (verdict.action == store::Action::kRequeue) text += "\n  then: back to the queue";
    if (verdict.reason != fault.detail)
      text += (verdict.action == store::Action::kRequeue ? ", since " : "\n  then: ") + verdict.reason;
  }
  for (const std::string& line : view::describe_fall_backs(history)) {
    if (line != fault.detail) text += "\n  checkpoints: " + line;
  }
  if (const auto step = view::diverged_step(history); step && fault.cause != cause::kDiverged)
    text += "\n  also: " + divergence_at(*step).detail;
  constexpr size_t kShown = 5;
  Strings earlier;
  for (const store::Attempt& attempt : history.attempts) {
    if (&attempt != finding.attempt && attempt.first_cause() != nullptr)
      earlier.push_back(fmt::format("  attempt {}: {}", attempt.number, attempt.first_cause()->detail));
  }
  if (earlier.empty()) return text;
  return fmt::format(
      "{}\nother attempts{}:\n{}", text,
      earlier.size() > kShown ? fmt::format(" (the last {} of {})", kShown, earlier.size()) : "",
      join({earlier.end() - static_cast<ptrdiff_t>(std::min(kShown, earlier.size())), earlier.end()}, "\n"));
}

int show_why(const std::string& name, bool json, const Env& env) {
  const store::Target target = store::find_target(name, env);
  std::string text;
  for (const auto& [folder, history, standing] : look_at(target.runs, env)) {
    const auto finding = latest_trouble(history, standing);
    if (json) {
      text += to_line(as_json(folder, finding.value_or(LatestFault{}), history, standing)) + "\n";
    } else if (finding || !target.sweep) {
      text += fmt::format("{} ({}): {}\n", folder.label(), name_of(standing.state),
                          finding ? as_text(folder, *finding, history) : "nothing has gone wrong");
    }
  }
  if (text.empty()) text = target.label() + ": nothing has gone wrong\n";
  write_stdout(json ? text : printable(text));
  return 0;
}

}  // namespace

Subcommand add_why(CLI::App& app) {
  const auto options = std::make_shared<std::pair<std::string, bool>>("last", false);
  CLI::App* parser =
      app.add_subcommand("why", "Name the first cause of a run's latest fault, also one that it survived");
  add_run(*parser, options->first);
  parser->add_flag("--json", options->second, "Print a line of JSON for each run");
  add_examples(*parser, {"run why gpt/run_3"});
  return {parser, [options](const Invocation& invocation) {
            return show_why(options->first, options->second, invocation.env);
          }};
}

}  // namespace run::cli
