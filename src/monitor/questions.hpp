#pragma once

#include <array>
#include <functional>
#include <map>

#include "base/json.hpp"
#include "base/line_connection.hpp"
#include "base/text.hpp"

namespace run::monitor {

// Puts one question at a time to all processes that have said hello; see protocol/monitor.hpp.
class Questions {
 public:
  using Answers = std::map<pid_t, Json>;
  using Then = std::function<void(Answers)>;

  explicit Questions(Loop& loop) : loop_(loop) {}

  void add(const LineConnection& connection, pid_t process, pid_t thread, bool can_answer);
  void remove(const LineConnection& connection);
  void take_answer(const LineConnection& connection, Json answer);
  // Takes a line that is not JSON, which is how Python sends its stack.
  void take_text(const LineConnection& connection, const std::string& line);

  bool is_asking() const { return then_ != nullptr; }
  // Calls `then` with the answers that come in time. An earlier question ends at once.
  void ask(std::string_view question, Duration timeout, Then then);
  // Does the same, but has the processes that do not answer write their stacks from a signal handler.
  void ask_for_stacks(Then then);

 private:
  struct Process {
    pid_t pid = 0;
    pid_t thread = 0;
    bool can_answer = true;
    bool is_awaited = false;
    Strings frames;  // of the last thread in the fault handler's text, which is the main one
  };

  void signal_silent_processes(bool that_can_answer);
  void finish_if_answered();
  void finish();

  Loop& loop_;
  std::map<const LineConnection*, Process> processes_;
  int64_t number_ = 0;
  Answers answers_;
  Then then_;
  Loop::Handle timer_;
  std::array<Loop::Handle, 2> signal_timers_;
};

}  // namespace run::monitor
