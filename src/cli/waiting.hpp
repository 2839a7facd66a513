#pragma once

#include <functional>

#include "base/signals.hpp"
#include "store/find.hpp"
#include "supervise/survey.hpp"
#include "view/logs.hpp"

namespace run::cli {

using Sightings = std::vector<supervise::Sighting>;

struct Observer {
  std::function<void(const Sightings&)> on_answer;  // from Slurm, with the runs that have yet to end
  std::function<bool()> on_tick;                    // several times a second; false ends the wait
};

// Waits until the runs have ended for good, through all their requeues; nothing after Ctrl-C.
std::optional<Sightings> await_end(const std::vector<store::RunFolder>& folders, const Env& env,
                                   const Signals& signals, const Observer& observer);

// Says on stderr what has changed since it last heard of the runs.
class Narrator {
 public:
  explicit Narrator(const store::Target& target);
  void operator()(const Sightings& runs);

 private:
  std::string news_of(const supervise::Sighting& run);

  bool is_sweep_;
  int told_ = 0;  // the first attempt whose end is news
  std::string said_;
};

// Waits, saying what happens and how it ends, with the logs if there is a reader. Returns the status to exit
// with.
int wait_for_target(const store::Target& target, const Env& env, const Signals& signals,
                    view::LogReader* logs = nullptr);

// "3 running, 9 completed"
std::string states_of(const Sightings& runs);

// For a command that looks once. It warns of what could not be checked.
Sightings look_at(const std::vector<store::RunFolder>& folders, const Env& env,
                  store::Depth depth = store::Depth::kUsual);

}  // namespace run::cli
