#include "worker/waiting_process.hpp"

#include <array>

#include "base/random.hpp"

namespace run::worker {

// A process connects again if it has had to start itself again with fewer imports.
WaitingProcess::WaitingProcess(Loop& loop)
    : loop_(loop),
      address_("run-" + random_hex(12)),
      listener_(listen_locally(address_)),
      acceptor_(loop, listener_, [this](Fd socket) {
        if (!is_same_user(socket)) return;
        watch_.reset();
        socket_ = std::move(socket);
        watch_ = loop_.watch(socket_.get(), [this] { read_answer(); });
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

void WaitingProcess::read_answer() {
  std::array<char, 4096> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0 || inbox_.size() > buffer.size()) {
    watch_.reset();
    inbox_.clear();
    is_ready_ = false;
    return;
  }
  inbox_.append(buffer.data(), static_cast<size_t>(count));
  if (!inbox_.ends_with('\n')) return;
  const Json answer = parse_json(std::exchange(inbox_, {}));
  if (!answer.is_object() || !answer.value("why_cold", Json()).is_string()) return;
  is_ready_ = answer.value("type", Json()) == "ready";
  const std::string reason = printable(answer.at("why_cold").get<std::string>());
  why_cold_ = is_ready_ && reason.empty() ? std::nullopt : std::optional(reason);
}

// The process reads each line before it gets the next, so the socket has room.
void WaitingProcess::send_line(const Json& message) {
  const std::string line = to_line(message) + "\n";
  send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL);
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
