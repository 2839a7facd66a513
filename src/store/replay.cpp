// Reads the files of events/ into a History.

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/log.hpp"
#include "store/history.hpp"

namespace run::store {
namespace {

std::string event_name(std::string_view kind, int number) { return fmt::format("{}-{}.jsonl", kind, number); }

std::vector<int> numbers_of(const Strings& names, const std::string& kind) {
  constexpr std::string_view kSuffix = ".jsonl";
  std::vector<int> numbers;
  for (const std::string_view name : names) {
    if (!name.starts_with(kind + "-") || !name.ends_with(kSuffix)) continue;
    const auto number = parse_count(name.substr(0, name.size() - kSuffix.size()).substr(kind.size() + 1));
    if (number && *number < INT32_MAX) numbers.push_back(static_cast<int>(*number));
  }
  std::ranges::sort(numbers);
  return numbers;
}

Process process_in(const Json& line) { return {line.at("host"), line.at("pid"), line.at("stamp")}; }

void apply(Launch& launch, const std::string& name, const Json& line) {
  if (name == "launched") {
    launch = {launch.number, line.at("time"), line.at("local"), process_in(line)};
    launch.follows = line.value("follows", false);
  }
  if (name == "submitted")
    std::tie(launch.job_id, launch.cluster) =
        std::pair<std::string, std::string>(line.at("job_id"), line.at("cluster"));
  if (name == "waiting") launch.after = line.at("after").get<Strings>();
  if (name == "avoiding") launch.avoided = line.at("nodes").get<Strings>();
  if (name == "in_array") {
    launch.array_script = line.at("script");
    launch.array_task = line.at("task");
    launch.array_id = line.value("array_id", "");
    launch.shares_job = line.value("shares_job", false);
  }
  if (name == "refused") launch.refusal = line.at("reason");
  launch.in_line |= name == "in_line";
  launch.refused |= name == "refused";
  launch.answered |= name == "submitted" || name == "refused" || name == "unclear";
}

void apply(Request& request, const std::string& name, const Json& line) {
  if (name == "requested")
    request = {line.at("cancel"), line.at("launch"), find_field<std::string>(line, "job_id"),
               line.at("time")};
}

void apply_progress(Attempt& attempt, const std::string& name, const Json& line) {
  attempt.needs_new_job_step |= name == "needs_new_job_step";
  attempt.overdue |= name == "overdue";
  attempt.failed_gpu_check |= name == "gpu_check_failed";
  if (name == "stalled" || name == "stall_ended") {
    attempt.stall = line.get<Fault>();
    attempt.is_stalled = name == "stalled";
  }
  attempt.began |= name == "began";
  if (name == "began") {
    attempt.began_time = line.at("time").get<double>();
    attempt.was_warm = line.value("warm", false);
    attempt.why_cold = line.value("why_cold", "");
  }
  attempt.uses_client |= name == "client";
  if (name == "fewer_nodes") attempt.fewer_nodes = line.at("nodes").get<int>();
  if (name == "passed_rung") attempt.rungs_passed = line.at("rung").get<int>() + 1;
  if (name == "progress") {
    attempt.first_step = line.at("first").get<int64_t>();
    attempt.last_step = line.at("step").get<int64_t>();
    if (!attempt.first_step_time) attempt.first_step_time = line.at("time").get<double>();
    if (line.contains("ago"))
      attempt.last_step_time = line.at("time").get<double>() - line.at("ago").get<double>();
  }
  if (name == "progress" || name == "last_step")
    attempt.planned_last_step = find_field<int64_t>(line, "last_step");
  if (name == "progress" || name == "loss")
    attempt.diverged_step = find_field<int64_t>(line, "diverged_step");
}

void apply_monitoring(Attempt& attempt, const std::string& name, const Json& line) {
  if (name == "slow_ranks") attempt.slow_ranks = line.at("ranks").get<std::vector<Fault>>();
  if (name == "gpu_warning") attempt.gpu_warning = line.get<Fault>();
  if (name == "breakpoints") attempt.breakpoints = line.at("ranks").get<std::map<int, std::string>>();
}

void apply_checkpoints(Attempt& attempt, const std::string& name, const Json& line) {
  attempt.started_over |= name == "started_over";
  attempt.rewrote_once |= name == "rewrote_once";
  if (name == "resumed") {
    attempt.asked_for_checkpoint = true;
    attempt.resumed_step = find_field<int64_t>(line, "step");
    attempt.resumed_sequence = line.value("sequence", int64_t{0});
  } else if (name == "found_files") {
    auto& files = attempt.files.emplace();
    for (const Json& file : line.at("files")) files.push_back({file.at(0), file.at(1)});
  } else if (name == "resumed_file") {
    attempt.resumed_file = {line.at("path"), line.at("modified")};
    attempt.fell_back = line.at("fell_back");
  } else if (name == "passed_over") {
    // A second event for the same checkpoint says where it was moved to.
    const PassedOver passed{line.at("path"), line.at("reason"), line.at("kept_as")};
    std::erase_if(attempt.passed_over, [&](const PassedOver& one) { return one.path == passed.path; });
    attempt.passed_over.push_back(passed);
  } else if (name == "checkpoint") {
    attempt.saved_step = attempt.saves.emplace_back(line.at("step"), line.at("time")).first;
    attempt.advanced = line.value("advanced", false);
    if (line.contains("seconds"))
      attempt.save_seconds = {line.at("seconds"), line.at("pause"), line.at("all_pauses")};
  }
}

void apply(Attempt& attempt, const std::string& name, const Json& line) {
  if (name == "started") {
    attempt = {attempt.number,
               line.at("launch"),
               line.at("time"),
               process_in(line),
               find_field<std::string>(line, "job_id"),
               line.at("cluster"),
               line.at("batch"),
               line.value("supervised", false),
               line.value("life", 0),
               line.value("node", ""),
               {find_field<int64_t>(line, "checkpoint_step"), find_field<double>(line, "checkpoint_time"),
                line.value("checkpoint_file", ""), line.value("checkpoint_hash", "")},
               line.value("since", 0.0),
               find_field<int64_t>(line, "gpus"),
               std::max(1, line.value("side_by_side", 1))};
  } else if (name == "time_limit") {
    attempt.job_start = find_field<int64_t>(line, "start_time");
  } else if (name == "leading") {
    attempt.step = line.at("step").get<uint32_t>();
    attempt.coordinator = line.value("host", "");
  } else if (name == "ended") {
    attempt.outcome = enum_named<Outcome>(kOutcomeNames, line.at("outcome")).value_or(Outcome::kFailed);
    attempt.detail = line.at("detail");
  } else if (name == "decided") {
    attempt.verdict = {enum_named<Action>(kActionNames, line.at("action")).value_or(Action::kEnd),
                       enum_named<State>(kStateNames, line.at("state")).value_or(State::kFailed),
                       line.at("reason")};
    return;  // a verdict may come long after the attempt, so it must not move `last_time`
  } else if (name == "stopping") {
    const double since = attempt.stop ? attempt.stop->time : line.at("time").get<double>();
    attempt.stop = line.get<Fault>();
    attempt.stop->time = since;
  } else if (name == "fault" && (!attempt.fault || attempt.fault->cause == cause::kInterrupted)) {
    attempt.fault = line.get<Fault>();
  } else if (name == "lost") {
    attempt.lost.push_back(line.at("host"));
  } else if (name == "found_dead") {
    // This replaces any earlier fault: a process that could still reach Slurm knows more than a coordinator
    // that was cut off.
    attempt.fault = line.get<Fault>();
    attempt.lost = attempt.fault->blame == Blame::kNode ? Strings{attempt.fault->host} : Strings();
    attempt.was_taken_over = true;
    attempt.outcome = Outcome::kFailed;
    return;
  }
  apply_progress(attempt, name, line);
  apply_monitoring(attempt, name, line);
  apply_checkpoints(attempt, name, line);
  attempt.last_time = std::max(attempt.last_time, line.at("time").get<double>());
}

std::vector<std::string_view> lines_to_replay(std::string_view text, bool every_save) {
  std::vector<std::string_view> lines;
  std::array<size_t, 2> counts{};  // index 0 is for progress events, and 1 for checkpoint events
  std::array<size_t, 2> latest{};
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    // The event's name is the third field, after the format and the time.
    const std::string_view event = line.substr(std::min(line.size(), line.find(',', line.find(',') + 1)));
    const bool is_save = !every_save && event.starts_with(R"(,"event":"checkpoint")");
    if ((is_save || event.starts_with(R"(,"event":"progress")")) && line.ends_with('}')) {
      const size_t kind = is_save ? 1 : 0;
      if (++counts.at(kind) > 2) {
        lines[latest.at(kind)] = line;
        continue;
      }
      latest.at(kind) = lines.size();
    }
    lines.push_back(line);
  }
  return lines;
}

template <typename Subject>
void replay(const fs::path& path, Subject& subject, Depth depth = Depth::kUsual) {
  for_each_event(path, [&](const std::string& name, const Json& line) { apply(subject, name, line); }, depth);
}

std::vector<Request> requests_among(const RunFolder& folder, const Strings& names) {
  std::vector<Request> requests;
  for (const int number : numbers_of(names, "request"))
    replay(event_file(folder, "request", number), requests.emplace_back(Request{.launch = -1}));
  return requests;
}

// `known` are the run's first attempts, which are not read again.
History read_history_after(std::vector<Attempt> known, const RunFolder& folder, Depth depth) {
  const fs::path events = folder.events();
  const Strings names = list_dir(events);
  History history{.attempts = std::move(known), .requests = requests_among(folder, names)};
  for (const int number : numbers_of(names, "launch")) {
    replay(event_file(folder, "launch", number), history.launches.emplace_back(Launch{.number = number}));
  }
  std::vector<int> numbers = numbers_of(names, "attempt");
  if (depth == Depth::kLatest && !numbers.empty()) numbers.erase(numbers.begin(), numbers.end() - 1);
  for (const int number : numbers) {
    if (number < history.next_attempt()) continue;
    Attempt& attempt = history.attempts.emplace_back(Attempt{.number = number});
    for (const std::string_view kind : {"attempt", "lead", "rescue"}) {
      const std::string name = event_name(kind, number);
      if (std::ranges::binary_search(names, name))
        replay(events / name, attempt, kind == "lead" ? depth : Depth::kUsual);
    }
  }
  return history;
}

}  // namespace

// Unknown events and fields are ignored, so that later versions can add some.
void for_each_event(const fs::path& file, const std::function<void(const std::string&, const Json&)>& use,
                    Depth depth) {
  constexpr size_t kTailBytes = size_t{12} << 10;  // enough for a fault event
  const std::string contents =
      depth == Depth::kLatest ? tail_of(file, 0, kTailBytes) : read_file_if_there(file).value_or("");
  for (const std::string_view text : lines_to_replay(contents, depth == Depth::kEverySave)) {
    const Json line = parse_json(text);
    if (!line.is_object()) continue;  // a crash left the line incomplete
    try {
      if (line.at("format") > kEventFormat) {
        throw UsageError(file.string() + " was written by a later version of run", "use that version");
      }
      use(line.at("event"), line);
    } catch (const Json::exception&) {
      warn("{} has a damaged line, which is ignored", file.string());
    }
  }
}

History read_history(const RunFolder& folder, Depth depth) { return read_history_after({}, folder, depth); }

const History& HistoryCache::read(const RunFolder& folder) {
  // An attempt's files may still grow while the next one runs, if its coordinator was cut off.
  std::vector<Attempt> settled = std::move(history_.attempts);
  settled.resize(settled.size() - std::min<size_t>(settled.size(), 2));
  return history_ = read_history_after(std::move(settled), folder, Depth::kUsual);
}

void apply_event(Attempt& attempt, const std::string& name, const Json& line) { apply(attempt, name, line); }

std::vector<Request> read_requests(const RunFolder& folder) {
  return requests_among(folder, list_dir(folder.events()));
}

bool is_superseded(const RunFolder& folder, int attempt) {
  // This lists the folder instead of testing one name, because NFS caches that a name was missing.
  const std::vector<int> numbers = numbers_of(list_dir(folder.events()), "attempt");
  return !numbers.empty() && numbers.back() > attempt;
}

fs::path event_file(const RunFolder& folder, std::string_view kind, int number) {
  return folder.events() / event_name(kind, number);
}

}  // namespace run::store
