#pragma once

#include "config/config.hpp"
#include "layout/layout.hpp"
#include "metrics/writer.hpp"
#include "protocol/client.hpp"
#include "run/session.hpp"
#include "store/identity.hpp"

namespace run {
namespace train {

struct Host {
  std::string name;
  std::vector<int> ranks;
  Strings devices;  // one for each rank
};

// Thrown when the run is told to stop, once the checkpoint is safe. run::main catches it. It is no
// std::exception, so that a program's own handlers let it pass.
struct Stopped {};

}  // namespace train

struct Session::Impl {
  const config::Config& settings;
  Config config;
  layout::Layout place;
  store::RunFolder folder;
  int attempt;
  Group world;
  std::vector<train::Host> hosts;                  // in the order of their first ranks
  std::optional<protocol::ClientIdentity> worker;  // set if a worker started this rank
  bool has_fitted = false;
  std::string run_id = store::find_run_id(folder).value_or("");
  // Only the main rank writes.
  metrics::Writer metrics_writer{{folder, run_id, attempt}, settings.flag("train.tensorboard")};
  std::optional<Group> node;  // made when it is first asked for
  // Rank 0 of a sweep's point also sends its metrics to the worker, if the sweep stops points early.
  std::optional<protocol::Connection> early_stopping = connect_for_early_stopping();

  std::optional<protocol::Connection> connect_for_early_stopping() const;
  // train.accumulation. On fewer ranks than the config has, it grows so that a micro-batch does not.
  int64_t accumulation() const;
};

}  // namespace run
