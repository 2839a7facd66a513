#pragma once

#include "base/acceptor.hpp"
#include "base/line_connection.hpp"
#include "worker/node.hpp"
#include "worker/ranks.hpp"

namespace run::worker {

// One rank's Python process for the next attempt. share/python/run_frameworks/warm_start.py is the other end,
// and describes the messages. The process is killed with this object, unless it was released.
class WaitingProcess {
 public:
  // The caller starts the process, with `address` as RUN_WARM_SOCKET, and passes it to `set_process`.
  explicit WaitingProcess(Loop& loop);
  WaitingProcess(const WaitingProcess&) = delete;
  WaitingProcess& operator=(const WaitingProcess&) = delete;
  ~WaitingProcess();

  const std::string& address() const { return address_; }
  void set_process(const Ranks::Process& process);
  std::optional<pid_t> pid() const;  // while it lives

  // Has the process import what the rank has imported since. Returns false if it is not ready for that.
  bool import_more();

  bool is_ready() const { return is_ready_ && pid(); }
  bool found_nothing_to_import() const { return why_cold_ == ""; }
  // Why it is not ready, or has left imports out. It is empty if there is nothing that a user should know.
  std::string why_cold() const;

  // Lets the process run the program. It must be ready.
  Ranks::Process release(const plan::Rank& rank);

 private:
  void on_answer(const std::string& line);
  void send_line(const Json& message);

  std::string address_;
  Fd listener_;
  std::optional<LineConnection> connection_;
  bool is_ready_ = false;
  std::optional<std::string> why_cold_;  // as the process last said
  Ranks::Process process_{};
  std::optional<ProcessInfo> info_;  // once it is started, and until it is released
  Acceptor acceptor_;
};

}  // namespace run::worker
