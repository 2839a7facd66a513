#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/json.hpp"

// A rank's side of the protocol with its worker; share/python/run_client.py is the same for Python. Each
// message is a line of JSON with a "type". Programs keep the client that they were built with, so both ends
// ignore types and fields that they do not know.
//
//   hello {version, rank, world, steps, saving}  ->  welcome {every, staging, run_id}
//   step {step}, alive, log {line, finite}       <-  fence, decision {call, checkpoint, stop}
//   latest                                       ->  latest {step, path}
//   saving {step}, then saved {...}              ->  committed
//   failed {error, trace, diverged}, in place of saved
//   busy {seconds}, which holds until the connection closes
//   last_step {step}, stopped, diverged, goodbye
//
// Every connection opens with hello. A connection that reports steps may set `says_goodbye` there. If it then
// closes without sending goodbye, the worker assumes that its process has died.
//
// A rank that was told to stop sends stopped once its checkpoint is committed. It may then exit with any
// status.
//
// A rank sends diverged before it fails because its loss or its weights are no longer finite.
//
// A log with `written` is a line that the rank has already put into metrics.jsonl.
//
// With last_step, rank 0 names the step at which training will end, so that progress and time left can be
// shown. It may come on any connection, and again with another value.
//
// Each save has a connection of its own, and its folder is `staging` with the step appended. A client that
// names the step in `saving` of its hello gets a folder that no other save of that step has. `saved` may say:
//   deferred         the program goes on while it waits for the commit
//   may_be_writing   the program has another thread or a new process, which may still write
//   open_file        a file of the save that is open for writing, if one of those began in the block
//   loss_was_finite  the last loss that the rank had logged when the save began was finite
//   pause            the seconds for which the save held up training, if that did not wait for the commit
//
// A step costs no round trip. The rank sends it and then looks for a fence; the worker sends a fence and then
// reads the steps. So either the rank waits, or the worker knows that it has passed.
namespace run::protocol {

constexpr int kClientVersion = 1;

// The loss or the weights are no longer finite, so training cannot go on.
class Diverged : public Error {
 public:
  using Error::Error;
};

struct ClientIdentity {
  std::string socket;
  int rank = 0;
  int world = 1;
};

// Every call throws an Error if the worker is gone.
class Connection {
 public:
  explicit Connection(const ClientIdentity& identity, bool steps = false);

  const Json& welcome() const { return welcome_; }
  void send(const Json& message) const;
  std::optional<Json> receive(bool wait);
  Json await(const std::string& type);

 private:
  Fd socket_;
  std::string inbox_;
  Json welcome_;
};

struct Now {
  bool checkpoint = false;
  bool stop = false;
};

// Reports training steps. While this object exists, the worker expects steps.
class Stepper {
 public:
  explicit Stepper(const ClientIdentity& identity) : connection_(identity, /*steps=*/true) {}

  // What the coordinator has decided for this step, which is the same on every rank.
  Now step(int64_t step);
  // Says that work goes on, between steps or before the first.
  void alive() const;

 private:
  Connection connection_;
  int64_t calls_ = 0;
  std::set<int64_t> save_at_;
  std::optional<int64_t> stop_at_;
};

struct SavedStep {
  int64_t step = 0;
  std::filesystem::path dir;
};

// The checkpoint to resume from.
std::optional<SavedStep> ask_latest(const ClientIdentity& identity);

// Calls `write` to fill the staging folder, and returns once all ranks have done so and the checkpoint is
// committed. `pause` is how long training was held up, if it goes on meanwhile.
void save_together(const ClientIdentity& identity, int64_t step,
                   const std::function<void(const std::filesystem::path&)>& write,
                   std::optional<std::chrono::duration<double>> pause = std::nullopt);

// Turns hang detection off while the connection is open, for at most `time`.
Connection declare_busy(const ClientIdentity& identity, std::chrono::duration<double> time);

}  // namespace run::protocol
