#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/acceptor.hpp"
#include "checkpoint/staging.hpp"
#include "protocol/messages.hpp"
#include "worker/step_rhythm.hpp"

namespace run::worker {

// The worker's side of the protocol with its ranks, which protocol/client.hpp describes.
class Clients {
 public:
  struct Options {
    store::AttemptRef attempt;
    int64_t every = 0;       // steps between checkpoints
    bool is_recipe = false;  // a recipe is known to use the client, even before it has connected
  };
  struct Handlers {
    std::function<void(const protocol::Message&)> to_coordinator;
    std::function<void()> changed;  // asks for a heartbeat at once, since something has changed
  };

  Clients(Loop& loop, std::string host, std::string address, Handlers handlers);
  Clients(const Clients&) = delete;
  Clients& operator=(const Clients&) = delete;

  void open(Options options);

  // Reads and handles everything that the ranks have sent so far.
  void drain();
  // Advances the ranks' timers by `elapsed`, and returns the heartbeat to send.
  protocol::Heartbeat tick(Duration elapsed);

  // `ranks` are those that still run.
  protocol::Passed fence(const std::vector<int>& ranks);
  void decide(const protocol::Decision& decision);
  void answer(const protocol::Latest& latest);
  void answer(const protocol::Committed& committed);

  protocol::Heartbeat heartbeat() const;
  bool were_told_to_stop() const { return told_to_stop_; }
  // Whether a rank has reported that its stop is complete. It can only have got there together with all
  // others.
  bool have_stopped() const { return has_stopped_; }
  bool have_diverged() const { return has_diverged_; }
  // The processes whose next step is far overdue, by the rhythm of their earlier ones.
  std::vector<pid_t> overdue_processes() const;
  std::optional<int64_t> step_of(int rank) const;
  void fill_in(protocol::RankReport& report) const;

 private:
  enum class Awaits : uint8_t { kNothing, kLatest, kCommit };

  struct Client {
    Fd socket;
    Loop::Handle watch;
    std::string inbox;
    pid_t process = 0;
    int rank = 0;
    int world = 1;
    bool steps = false;
    bool owes_goodbye = false;
    int64_t calls = 0;
    StepRhythm rhythm;
    Duration quiet{};
    bool was_active = true;  // since the last tick
    Duration busy{};         // what is left of the time that it declared as busy
    std::optional<int64_t> saving;
    int repeat = 0;          // which save of that step this is
    int64_t steps_made = 0;  // by its rank, when the save began
    Clock::time_point saving_since;
    std::set<std::string> large_files;  // of the save
    Awaits awaits = Awaits::kNothing;
  };

  void admit(Fd socket);
  bool read_from(uint64_t id);  // returns false if there is nothing more to read
  void handle(Client& client, const Json& message);
  void greet(Client& client, const Json& hello);
  void on_step(Client& client, int64_t step);
  int next_repeat(int rank, int64_t step) const;
  void on_saving(Client& client, int64_t step);
  void look_for_large_files();
  void on_saved(Client& client, int64_t step, const Json& message);
  void on_failed_save(const Client& client, const Json& message);
  void mark_active(int rank);

  Loop& loop_;
  std::string host_;
  Handlers handlers_;
  std::string address_;
  Options options_;
  Fd listener_;
  std::optional<Acceptor> acceptor_;
  std::map<uint64_t, Client> clients_;
  uint64_t next_id_ = 0;
  Loop::Handle large_files_timer_;

  bool has_client_ = false;
  bool logged_ = false;  // since the last tick
  bool fenced_ = false;
  bool told_to_stop_ = false;
  bool has_stopped_ = false;
  bool has_diverged_ = false;
  std::optional<protocol::Decision> decision_;
  std::optional<int64_t> first_step_;
  Clock::time_point stepped_at_;
  std::map<int, int64_t> steps_;   // by rank
  std::set<int> dead_step_ranks_;  // the ranks whose training process has died
  std::set<checkpoint::SaveId> committed_;
};

}  // namespace run::worker
