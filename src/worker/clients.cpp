#include "worker/clients.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/log.hpp"
#include "base/socket.hpp"
#include "diagnose/faults.hpp"
#include "worker/program.hpp"

namespace run::worker {
namespace {

constexpr size_t kLongestLine = size_t{256} << 10;

std::string line_of(const Json& message) { return to_line(message) + "\n"; }

std::string fence_line() { return line_of({{"type", "fence"}}); }

std::string line_of(const protocol::Decision& decision) {
  return line_of({{"type", "decision"},
                  {"call", decision.call},
                  {"checkpoint", decision.checkpoint},
                  {"stop", decision.stop}});
}

// Only a few short lines are ever queued for a rank, so the socket always has room.
void send_lines(const Fd& socket, const std::string& lines) {
  send(socket.get(), lines.data(), lines.size(), MSG_NOSIGNAL);
}

}  // namespace

Clients::Clients(Loop& loop, std::string host, std::string address, Handlers handlers)
    : loop_(loop), host_(std::move(host)), handlers_(std::move(handlers)), address_(std::move(address)) {}

void Clients::open(Options options) {
  options_ = std::move(options);
  listener_ = listen_locally(address_);
  acceptor_.emplace(loop_, listener_, [this](Fd socket) { admit(std::move(socket)); });
}

void Clients::admit(Fd socket) {
  if (!is_same_user(socket)) return;
  const uint64_t id = next_id_++;
  Client& client = clients_[id];
  client.process = peer_process(socket);
  client.socket = std::move(socket);
  client.watch = loop_.watch(client.socket.get(), [this, id] { read_from(id); });
}

bool Clients::read_from(uint64_t id) {
  const auto found = clients_.find(id);
  if (found == clients_.end()) return false;
  Client& client = found->second;
  std::array<char, 65536> buffer;
  const ssize_t count = recv(client.socket.get(), buffer.data(), buffer.size(), 0);
  if (count < 0 && errno == EAGAIN) return false;
  if (count <= 0 || client.inbox.size() > kLongestLine) {
    if (client.owes_goodbye && client.calls > 0) dead_step_ranks_.insert(client.rank);
    clients_.erase(found);
    return false;
  }
  client.inbox.append(buffer.data(), static_cast<size_t>(count));
  Strings lines = split(client.inbox, '\n');
  client.inbox = std::move(lines.back());
  lines.pop_back();
  for (const std::string& line : lines) {
    try {
      handle(client, parse_json(line));
    } catch (const Json::exception&) {
      warn("rank {} sent its worker a malformed line", client.rank);
    }
  }
  return true;
}

void Clients::drain() {
  // This is enough to empty a socket, and still ends the loop if a rank never stops sending.
  constexpr int kReads = 64;
  const auto keys = std::views::keys(clients_);
  for (const uint64_t id : std::vector(keys.begin(), keys.end())) {
    for (int reads = 0; reads < kReads && read_from(id);) ++reads;
  }
}

void Clients::handle(Client& client, const Json& message) {
  const std::string type = message.at("type");
  client.was_active = true;
  if (type == "step") {
    on_step(client, message.at("step"));
  } else if (type == "log") {
    logged_ = true;
    handlers_.to_coordinator(protocol::Metrics{message.at("line"), find_field<bool>(message, "finite"),
                                               message.value("written", false)});
  } else if (type == "goodbye") {
    client.owes_goodbye = false;
  } else if (type == "stopped") {
    has_stopped_ = told_to_stop_;
  } else if (type == "diverged") {
    has_diverged_ = true;
  } else if (type == "last_step" && client.rank == 0) {
    handlers_.to_coordinator(protocol::LastStep{message.at("step")});
  } else if (type == "hello") {
    greet(client, message);
  } else if (type == "latest") {
    client.awaits = Awaits::kLatest;
    handlers_.to_coordinator(protocol::AskLatest{});
  } else if (type == "saving") {
    on_saving(client, message.at("step"));
  } else if (type == "saved" && client.saving) {
    on_saved(client, *client.saving, message);
  } else if (type == "failed") {
    on_failed_save(client, message);
  } else if (type == "busy") {
    client.busy = duration_of(message.at("seconds"));
    mark_active(client.rank);
    handlers_.changed();
  }
}

void Clients::greet(Client& client, const Json& hello) {
  client.rank = hello.at("rank");
  client.world = hello.at("world");
  client.steps = hello.at("steps");
  client.owes_goodbye = hello.value("says_goodbye", false);
  dead_step_ranks_.erase(client.rank);
  if (const auto step = find_field<int64_t>(hello, "saving")) {
    client.repeat = next_repeat(client.rank, *step);
    on_saving(client, *step);
  }
  std::string lines = line_of({{"type", "welcome"},
                               {"every", options_.every},
                               {"staging", checkpoint::staging_prefix(options_.attempt, client.repeat)},
                               {"run_id", options_.attempt.run_id}});
  if (client.steps && decision_) lines += line_of(*decision_);
  if (client.steps && fenced_) lines += fence_line();
  // Report this before answering, so that the coordinator knows of the client even if the rank fails at once.
  if (!std::exchange(has_client_, true)) handlers_.changed();
  send_lines(client.socket, lines);
}

void Clients::on_step(Client& client, int64_t step) {
  ++client.calls;
  client.rhythm.add_step(stepped_at_ = Clock::now());
  steps_[client.rank] = step;
  told_to_stop_ |= decision_ && decision_->stop && client.calls >= decision_->call;
  if (first_step_) return;
  first_step_ = step;
  handlers_.changed();
}

// Numbers the saves of one step. All ranks get the same number, since each takes part in every save and is
// told of every commit.
int Clients::next_repeat(int rank, int64_t step) const {
  const auto is_taken = [&](int repeat) {
    return committed_.contains({step, repeat}) ||
           std::ranges::any_of(std::views::values(clients_), [&](const Client& one) {
             return one.rank == rank && one.saving == step && one.repeat == repeat;
           });
  };
  int repeat = 1;
  while (is_taken(repeat)) ++repeat;
  return repeat;
}

void Clients::on_saving(Client& client, int64_t step) {
  const bool first = !heartbeat().saving;
  client.saving = step;
  client.saving_since = Clock::now();
  for (const Client& other : std::views::values(clients_)) {
    if (other.rank == client.rank) client.steps_made = std::max(client.steps_made, other.calls);
  }
  mark_active(client.rank);
  if (!first) return;
  handlers_.changed();
  look_for_large_files();
}

// All ranks write into one folder, which does not show who wrote what. A large file stays open for long
// enough to be seen here, and it matters little which node reads a small one.
void Clients::look_for_large_files() {
  constexpr Duration kInterval{100};
  constexpr size_t kMostFiles = 64;
  large_files_timer_ = loop_.after(kInterval, [this] {
    for (Client& client : std::views::values(clients_)) {
      if (!client.saving || client.awaits == Awaits::kCommit || client.large_files.size() >= kMostFiles)
        continue;
      const fs::path staging = checkpoint::staging_dir(options_.attempt, {*client.saving, client.repeat});
      const Strings names = files_being_written_in(staging.filename(), client.process);
      if (names.size() <= kMostFiles) client.large_files.insert(names.begin(), names.end());
    }
    if (heartbeat().saving) look_for_large_files();
  });
}

void Clients::on_saved(Client& client, int64_t step, const Json& message) {
  client.awaits = Awaits::kCommit;
  const auto pause = find_field<double>(message, "pause");
  handlers_.to_coordinator(
      protocol::Saved{step, client.rank, client.world, client.repeat, client.steps_made,
                      message.value("deferred", false), message.value("may_be_writing", false),
                      message.value("open_file", ""), message.value("loss_was_finite", false),
                      pause ? std::optional(duration_of(*pause).count()) : std::nullopt,
                      time_since(client.saving_since).count(),
                      Strings(client.large_files.begin(), client.large_files.end())});
}

void Clients::on_failed_save(const Client& client, const Json& message) {
  Fault fault = diagnose::failed_save(client.rank, host_, client.saving.value_or(0),
                                      message.value("error", ""), message.value("trace", ""));
  if (message.value("diverged", false)) fault.cause = cause::kDiverged;
  handlers_.to_coordinator(fault);
}

void Clients::mark_active(int rank) {
  for (Client& client : std::views::values(clients_)) client.was_active |= client.rank == rank;
}

protocol::Heartbeat Clients::tick(Duration elapsed) {
  for (Client& client : std::views::values(clients_)) {
    client.quiet = std::exchange(client.was_active, false) ? Duration::zero() : client.quiet + elapsed;
    client.busy = std::max(Duration::zero(), client.busy - elapsed);
  }
  protocol::Heartbeat now = heartbeat();
  now.busy |= std::exchange(logged_, false) && !first_step_;  // a program may log, and never call step
  return now;
}

protocol::Passed Clients::fence(const std::vector<int>& ranks) {
  fenced_ = true;
  for (const Client& client : std::views::values(clients_)) {
    if (client.steps) send_lines(client.socket, fence_line());
  }
  drain();
  protocol::Passed passed;
  size_t stepping = 0;
  for (const Client& client : std::views::values(clients_)) {
    passed.calls = std::max(passed.calls, client.calls);
    if (client.calls > 0) ++stepping;
  }
  // Compare counts and not rank numbers, since a program that starts its own ranks numbers them differently.
  const auto idle = std::ranges::find_if(ranks, [&](int rank) { return !steps_.contains(rank); });
  if (stepping < ranks.size() && idle != ranks.end()) passed.idle = *idle;
  return passed;
}

void Clients::decide(const protocol::Decision& decision) {
  fenced_ = false;
  decision_ = decision;
  for (const Client& client : std::views::values(clients_)) {
    if (!client.steps) continue;
    send_lines(client.socket, line_of(decision));
    told_to_stop_ |= decision.stop && client.calls >= decision.call;
  }
}

void Clients::answer(const protocol::Latest& latest) {
  const Json path = latest.step ? Json(latest.path) : Json();
  for (Client& client : std::views::values(clients_)) {
    if (client.awaits != Awaits::kLatest) continue;
    client.awaits = Awaits::kNothing;
    send_lines(client.socket, line_of({{"type", "latest"}, {"step", or_null(latest.step)}, {"path", path}}));
  }
}

void Clients::answer(const protocol::Committed& committed) {
  committed_.insert({committed.step, committed.repeat});
  for (Client& client : std::views::values(clients_)) {
    if (client.awaits != Awaits::kCommit || client.saving != committed.step ||
        client.repeat != committed.repeat)
      continue;
    client.awaits = Awaits::kNothing;
    client.saving.reset();
    mark_active(client.rank);
    send_lines(client.socket, line_of({{"type", "committed"}}));
  }
}

protocol::Heartbeat Clients::heartbeat() const {
  protocol::Heartbeat heartbeat{.client = has_client_ || options_.is_recipe,
                                .first_step = first_step_,
                                .step_process_died = !dead_step_ranks_.empty()};
  for (const int64_t step : std::views::values(steps_))
    heartbeat.step = std::max(heartbeat.step.value_or(step), step);
  for (const Client& client : std::views::values(clients_)) {
    if (client.calls > 0)
      heartbeat.quiet_ms =
          std::max(heartbeat.quiet_ms.value_or(0), client.was_active ? 0 : client.quiet.count());
    heartbeat.busy |= client.busy > Duration::zero();
    if (client.saving) heartbeat.saving_step = client.saving;
    heartbeat.saving |= client.saving && client.awaits != Awaits::kCommit;
  }
  if (first_step_) heartbeat.step_age_ms = time_since(stepped_at_).count();
  return heartbeat;
}

std::vector<pid_t> Clients::overdue_processes() const {
  std::vector<pid_t> processes;
  for (const Client& client : std::views::values(clients_)) {
    if (!client.was_active && client.rhythm.is_far_overdue(client.quiet)) processes.push_back(client.process);
  }
  return processes;
}

std::optional<int64_t> Clients::step_of(int rank) const {
  const auto found = steps_.find(rank);
  return found != steps_.end() ? std::optional(found->second) : std::nullopt;
}

void Clients::fill_in(protocol::RankReport& report) const {
  report.step = step_of(report.rank);
  for (const Client& client : std::views::values(clients_)) {
    if (client.rank != report.rank) continue;
    report.calls = std::max(report.calls, client.calls);
    report.in_commit |= client.awaits == Awaits::kCommit;
  }
}

}  // namespace run::worker
