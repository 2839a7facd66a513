#pragma once

#include <functional>
#include <map>

#include "base/line_connection.hpp"
#include "protocol/messages.hpp"

namespace run::monitor {

using ToViewer = std::function<void(uint64_t viewer, const protocol::Message&)>;

// The pdb sessions of a worker's ranks, and the viewers that are attached to them; see protocol/monitor.hpp.
class Debuggers {
 public:
  // `changed` is called whenever the result of `breakpoints` may have changed.
  Debuggers(Loop& loop, Duration timeout, ToViewer to_viewer, Loop::Callback changed)
      : loop_(loop), timeout_(timeout), to_viewer_(std::move(to_viewer)), changed_(std::move(changed)) {}

  void take(const LineConnection& connection, int rank, const Json& message);
  void remove(const LineConnection& connection);

  void attach(uint64_t viewer, int rank);
  void give_input(uint64_t viewer, const std::string& line);
  void detach(uint64_t viewer);

  void resume(std::optional<int> rank);
  // From now on, every breakpoint is skipped.
  void turn_off();

  std::vector<protocol::Breakpoint> breakpoints() const;
  // Whether a rank waits at a prompt, or works on a command.
  bool is_active() const;

 private:
  struct Session {
    int rank = 0;
    std::string place;  // empty while the program runs
    bool awaits_input = false;
    bool is_active = false;
    std::optional<uint64_t> viewer;
    Loop::Handle timer;
  };

  void on_prompt(const LineConnection& connection, Session& session, const std::string& place);
  void on_timeout(const LineConnection& connection, Session& session);
  static void send(const LineConnection& connection, Session& session, const Json& message);

  Loop& loop_;
  Duration timeout_;
  ToViewer to_viewer_;
  Loop::Callback changed_;
  std::map<const LineConnection*, Session> sessions_;
  bool is_off_ = false;
};

}  // namespace run::monitor
