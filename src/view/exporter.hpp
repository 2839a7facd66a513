#pragma once

#include <map>

#include "view/waiting.hpp"

namespace run::view {

struct ExportOptions {
  Strings runs;
  std::string to;
  std::string output;
  std::string project;
  std::string python;
  bool follow = false;

  bool to_tracker() const { return to == "wandb" || to == "mlflow"; }
};

// Writes runs to files, or hands them to a tracker's SDK in a Python process.
class Exporter {
 public:
  // `swept` are the keys that differ between the points of the sweeps.
  Exporter(const ExportOptions& options, const Env& env, const Signals& signals, Strings swept)
      : options_(options), env_(env), signals_(signals), swept_(std::move(swept)) {}

  // Sends the runs that have changed since the last call.
  void send(const runs::Runs& runs);

 private:
  using Version = std::pair<store::State, off_t>;  // of a run, with the size of its metrics

  void write_csv(const runs::Runs& runs) const;
  void write_event_files(const runs::Runs& runs) const;
  void send_to_tracker(const runs::Runs& runs) const;

  const ExportOptions& options_;
  const Env& env_;
  const Signals& signals_;
  Strings swept_;
  std::map<fs::path, Version> sent_;
};

}  // namespace run::view
