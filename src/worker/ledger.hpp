#pragma once

#include <functional>
#include <map>
#include <set>

#include "base/background.hpp"
#include "config/config.hpp"
#include "protocol/messages.hpp"
#include "store/events.hpp"
#include "worker/hang.hpp"

namespace run::worker {

struct AttemptRef {
  store::RunFolder folder;
  int number = 0;
};

// All that the lead reads from and writes to the run folder, done behind the loop's back. The handlers are
// called from the loop.
class Ledger {
 public:
  struct Handlers {
    std::function<void(const protocol::Message&)> announce;
    std::function<void(const Fault&)> failed;
    std::function<void()> save_has_grown;
  };

  Ledger(Loop& loop, const config::Config& config, AttemptRef attempt, Handlers handlers);

  void record(std::function<void(store::LeadLog&)> write);
  void add_metrics(std::string line);
  void note_lost(const std::string& host);
  // Recorded less often as the attempt grows old, unless it is the `last` word.
  void note_progress(const protocol::Pulse& all, Duration age, bool last = false);

  // The file of recovery.checkpoint_glob to resume from, or empty.
  void pick_file(std::function<void(const std::string&)> then);
  // The answer if it is known. Else it is announced to all once it is.
  std::optional<protocol::Latest> find_latest();
  void add(const protocol::Saved& saved);
  void measure_save(int64_t step);
  // Whether ranks are waiting for us.
  bool is_working() const { return working_ > 0; }
  std::optional<Straggler> straggler() const;

  // Removes unfinished saves, and calls back once all is on the disk.
  void close(Loop::Callback then);

 private:
  void work(Background::Work work, const std::string& what, Loop::Callback then);
  void check_for_deadlock() const;
  void write_metrics(const std::string& line);

  struct Save {
    int world = 1;
    std::set<int> ranks;
  };

  AttemptRef attempt_;
  std::optional<std::string> glob_;
  int keep_;
  Handlers handlers_;

  std::set<std::string> lost_;
  bool client_ = false;
  std::optional<int64_t> noted_step_;
  Duration noted_at_{};
  bool asked_ = false;
  std::optional<protocol::Latest> latest_;
  std::map<int64_t, Save> saves_;
  int working_ = 0;
  bool measuring_ = false;

  // Only the background thread touches these.
  store::LeadLog log_;
  std::optional<store::JsonLog> metrics_;
  Clock::time_point checked_at_;
  bool superseded_ = false;
  bool warned_ = false;
  std::pair<int64_t, uintmax_t> measured_{-1, 0};  // a save's step and bytes

  Background background_;  // last, so that it ends first
};

}  // namespace run::worker
