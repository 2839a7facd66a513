#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "base/acceptor.hpp"
#include "base/process.hpp"
#include "protocol/link.hpp"

namespace run::supervisor {

// One attempt as its supervisor sees it: srun, or the local worker, and a line to the coordinator. With a
// node lost, srun may not return for minutes, so the coordinator's word ends the attempt.
class Step {
 public:
  struct Handlers {
    std::function<void(int signal)> workers_signalled;
    std::function<void()> uses_client;
    std::function<void(const Fault&)> lead_lost;
  };

  Step(Loop& loop, const Fd& listener, protocol::Credentials credentials, Duration heartbeat,
       Handlers handlers);

  void start(const Command& command) { child_ = spawn(command); }
  void collect();  // call on SIGCHLD

  // Returns false if the coordinator has not called yet. It is told when it does.
  bool stop(bool now);
  void signal_child(int signal) const;
  // Ends the child, and so what is left of the workers.
  void abandon();

  bool is_over() const { return exit_ && (!lead_ || finish_ || waited_); }
  bool lead_has_called() const { return !lead_host_.empty(); }
  bool has_begun() const { return begun_; }  // the ranks
  bool was_abandoned() const { return abandoned_; }
  Exit exit() const { return exit_.value_or(Exit{}); }
  // The workers' own status, if the coordinator could tell it.
  std::optional<int> status() const { return finish_ ? std::optional(finish_->status) : std::nullopt; }
  const std::optional<Fault>& fault() const { return fault_; }

 private:
  void admit(Fd socket);
  void on_message(uint64_t id, const protocol::Message& message);
  void tick();
  void lose_lead(const std::string& reason, Duration wait);
  void abandon_after(Duration wait);

  Loop& loop_;

  protocol::Credentials credentials_;
  Duration heartbeat_;
  Handlers handlers_;

  std::map<uint64_t, std::unique_ptr<protocol::Link>> links_;
  uint64_t next_id_ = 0;
  std::optional<uint64_t> lead_;
  std::string lead_host_;
  Loop::Handle ticker_;
  Loop::Handle deadline_;
  Duration silent_{};

  pid_t child_ = 0;
  std::optional<Exit> exit_;
  std::optional<protocol::Message> order_;
  std::optional<protocol::Finish> finish_;
  std::optional<Fault> fault_;
  bool uses_client_ = false;
  bool begun_ = false;
  bool hurried_ = false;
  bool abandoned_ = false;
  bool waited_ = false;
  Acceptor acceptor_;
};

}  // namespace run::supervisor
