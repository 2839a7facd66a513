#include "worker/waiting_process.hpp"

#include "base/random.hpp"

namespace run::worker {

// A process connects again if it has had to start itself again with fewer imports.
WaitingProcess::WaitingProcess(Loop& loop)
    : address_("run-" + random_hex(12)),
      listener_(listen_locally(address_)),
      acceptor_(loop, listener_, [this, &loop](Fd socket) {
        if (!is_same_user(socket)) return;
        connection_.emplace(loop, std::move(socket),
                            LineConnection::Handlers{std::bind_front(&WaitingProcess::on_answer, this),
                                                     [this] { is_ready_ = false; }});
      }) {}

WaitingProcess::~WaitingProcess() {
  if (const auto leader = pid()) kill(-*leader, SIGKILL);
}

void WaitingProcess::set_process(const Ranks::Process& process) {
  process_ = process;
  info_ = process_info(process.pid).value_or(ProcessInfo{});
}

std::optional<pid_t> WaitingProcess::pid() const {
  const auto now = info_ ? current_state(*info_) : std::nullopt;
  return now && now->state != 'Z' ? std::optional(now->pid) : std::nullopt;
}

void WaitingProcess::on_answer(const std::string& line) {
  const Json answer = parse_json(line);
  if (!answer.is_object() || !answer.value("why_cold", Json()).is_string()) return;
  is_ready_ = answer.value("type", Json()) == "ready";
  const std::string reason = printable(answer.at("why_cold").get<std::string>());
  why_cold_ = is_ready_ && reason.empty() ? std::nullopt : std::optional(reason);
}

// The process reads each line before it gets the next, so the socket has room.
void WaitingProcess::send_line(const Json& message) {
  if (connection_) connection_->send(to_line(message));
  is_ready_ = false;
}

bool WaitingProcess::import_more() {
  if (!is_ready_) return false;
  send_line({{"type", "import"}});
  return true;
}

std::string WaitingProcess::why_cold() const {
  if (why_cold_ || is_ready()) return why_cold_.value_or("");
  return !info_ || pid() ? "the waiting process had not finished its imports"
                         : "the waiting process has died";
}

Ranks::Process WaitingProcess::release(const plan::Rank& rank) {
  // File names need not be UTF-8, so they travel as hex digits.
  Strings arguments = rank.resume_args;
  for (std::string& word : arguments) word = to_hex(word);
  send_line({{"type", "start"},
             {"arguments", arguments},
             {"checkpoint", to_hex(lookup(rank.env, "RUN_CHECKPOINT").value_or(""))}});
  info_.reset();
  return process_;
}

}  // namespace run::worker
