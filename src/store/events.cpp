#include "store/events.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"

namespace run::store {
namespace {

constexpr std::array<std::string_view, 3> kOutcomes{"completed", "failed", "interrupted"};

fs::path file_of(const RunFolder& folder, std::string_view kind, int number) {
  return folder.events() / fmt::format("{}-{}.jsonl", kind, number);
}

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

Json event(std::string_view name, const Json& fields) {
  Json line{{"format", kEventFormat}, {"time", epoch_seconds()}, {"event", name}};
  line.update(fields);
  return line;
}

// A full disk must not stop whoever is about to end the ranks or to say why.
void record(JsonLog& log, std::string_view name, const Json& fields) {
  try {
    log.append(event(name, fields));
    log.sync();
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

std::optional<JsonLog> claim_file(const fs::path& path, std::string_view name, Json fields) {
  const Process self = Process::self();
  fields.update({{"host", self.host}, {"pid", self.pid}, {"stamp", self.stamp}});
  create_dir(path.parent_path());
  if (!create_file(path, to_line(event(name, fields)) + "\n")) return std::nullopt;
  return JsonLog(path);
}

Process process_in(const Json& line) { return {line.at("host"), line.at("pid"), line.at("stamp")}; }

void apply(Launch& launch, const std::string& name, const Json& line) {
  if (name == "launched") launch = {launch.number, line.at("time"), line.at("local"), process_in(line)};
  if (name == "submitted")
    std::tie(launch.job_id, launch.cluster) =
        std::pair<std::string, std::string>(line.at("job_id"), line.at("cluster"));
  launch.refused |= name == "refused";
  launch.answered |= name == "submitted" || name == "refused" || name == "unclear";
}

void apply(Attempt& attempt, const std::string& name, const Json& line) {
  if (name == "started") {
    attempt = {attempt.number,
               line.at("launch"),
               line.at("time"),
               process_in(line),
               find_field<std::string>(line, "job_id"),
               line.at("cluster"),
               line.at("batch")};
  } else if (name == "leading") {
    attempt.step = line.at("step").get<uint32_t>();
  } else if (name == "ended") {
    const auto* found = std::ranges::find(kOutcomes, line.at("outcome").get<std::string>());
    attempt.outcome =
        found == kOutcomes.end() ? Outcome::kFailed : static_cast<Outcome>(found - kOutcomes.begin());
    attempt.detail = line.at("detail");
  } else if (name == "fault" && !attempt.fault) {
    attempt.fault = line.get<Fault>();
  }
}

// Unknown events and fields are passed over, so that later versions can add some.
template <typename State>
void replay(const fs::path& path, State& state) {
  for (const Json& line : read_json_log(path)) {
    try {
      if (line.at("format") > kEventFormat) {
        throw UsageError(path.string() + " was written by a later version of run", "use that version");
      }
      apply(state, line.at("event"), line);
    } catch (const Json::exception&) {
      warn("{} has a damaged line, which is ignored", path.string());
    }
  }
}

}  // namespace

Process Process::self() { return {host_name(), getpid(), process_stamp(getpid())}; }

const Launch* History::current_launch() const {
  for (const Launch& launch : launches | std::views::reverse) {
    if (!launch.refused) return &launch;
  }
  return nullptr;
}

const Attempt* History::current_attempt() const {
  const Launch* launch = current_launch();
  if (attempts.empty() || (launch != nullptr && attempts.back().launch < launch->number)) return nullptr;
  return &attempts.back();
}

History read_history(const RunFolder& folder) {
  const Strings names = list_dir(folder.events());
  History history;
  for (const int number : numbers_of(names, "launch")) {
    replay(file_of(folder, "launch", number), history.launches.emplace_back(Launch{.number = number}));
  }
  for (const int number : numbers_of(names, "attempt")) {
    Attempt& attempt = history.attempts.emplace_back(Attempt{.number = number});
    replay(file_of(folder, "attempt", number), attempt);
    replay(file_of(folder, "lead", number), attempt);
  }
  return history;
}

bool is_superseded(const RunFolder& folder, int attempt) {
  // A listing, since NFS remembers for a while that a name was missing.
  const std::vector<int> numbers = numbers_of(list_dir(folder.events()), "attempt");
  return !numbers.empty() && numbers.back() > attempt;
}

std::optional<LaunchLog> LaunchLog::claim(const RunFolder& folder, int number, bool local,
                                          const Strings& argv) {
  auto log = claim_file(file_of(folder, "launch", number), "launched", {{"local", local}, {"argv", argv}});
  return log ? std::optional(LaunchLog(std::move(*log))) : std::nullopt;
}

void LaunchLog::submitted(const std::string& job_id, const std::string& cluster) {
  record(log_, "submitted", {{"job_id", job_id}, {"cluster", cluster}});
}

void LaunchLog::refused(const std::string& reason) { record(log_, "refused", {{"reason", reason}}); }

void LaunchLog::unclear(const std::string& reason) { record(log_, "unclear", {{"reason", reason}}); }

std::optional<AttemptLog> AttemptLog::claim(const RunFolder& folder, const History& history,
                                            const Allocation& allocation) {
  const int number = history.next_attempt();
  const Launch* launch = history.current_launch();
  auto log = claim_file(file_of(folder, "attempt", number), "started",
                        {{"launch", launch != nullptr ? launch->number : 0},
                         {"job_id", or_null(allocation.job_id)},
                         {"cluster", allocation.cluster},
                         {"batch", allocation.batch}});
  return log ? std::optional(AttemptLog(std::move(*log), number)) : std::nullopt;
}

void AttemptLog::time_limit(int64_t end_time) { record(log_, "time_limit", {{"end_time", end_time}}); }

void AttemptLog::fault(const Fault& fault) { record(log_, "fault", fault); }

void AttemptLog::ended(Outcome outcome, const std::string& detail) {
  record(log_, "ended", {{"outcome", kOutcomes.at(static_cast<size_t>(outcome))}, {"detail", detail}});
}

LeadLog::LeadLog(const RunFolder& folder, int attempt) : log_(file_of(folder, "lead", attempt)) {}

void LeadLog::leading(uint32_t step) { record(log_, "leading", {{"step", step}}); }

void LeadLog::arrived(int workers, const std::string& master_addr, int master_port) {
  record(log_, "arrived", {{"workers", workers}, {"master_addr", master_addr}, {"master_port", master_port}});
}

void LeadLog::fault(const Fault& fault) { record(log_, "fault", fault); }

}  // namespace run::store
