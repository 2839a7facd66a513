#pragma once

#include <map>

#include "base/background.hpp"
#include "base/line_connection.hpp"
#include "base/process_tree.hpp"
#include "protocol/samples.hpp"

namespace run::monitor {

struct GpuPlace {
  int index = 0;        // CUDA's
  std::string address;  // on the PCI bus
  int rank = 0;         // the first that uses it
};

// Watches a worker's GPUs through a child process; see nvml.hpp. Without NVML, it reports nothing.
class Gpus {
 public:
  // `changed` is called when a fault is found.
  Gpus(Loop& loop, std::vector<GpuPlace> places, Loop::Callback changed);
  Gpus(const Gpus&) = delete;
  Gpus& operator=(const Gpus&) = delete;
  ~Gpus();

  void tick(Duration elapsed) { silent_for_ += elapsed; }
  // Calls `then` once there is a new reading, or after a second or two.
  void refresh(Loop::Callback then);

  std::optional<protocol::GpuSample> sample(int index) const;
  std::optional<protocol::GpuTrouble> trouble() const;
  std::optional<uint64_t> program_xid() const;
  std::optional<pid_t> process() const;

 private:
  void take(const Json& reading);
  void end_refresh();
  bool is_silent() const;

  Loop& loop_;
  std::vector<GpuPlace> places_;
  Loop::Callback changed_;
  std::optional<ProcessInfo> process_;
  std::optional<LineConnection> connection_;
  Duration silent_for_{};
  std::map<int, protocol::GpuSample> samples_;  // by index
  std::optional<protocol::GpuTrouble> fault_;
  std::optional<std::pair<uint64_t, Clock::time_point>> program_xid_;
  std::vector<Loop::Callback> awaiting_;
  Loop::Handle timer_;
  Background background_;  // the child is killed when the thread that started it ends
};

}  // namespace run::monitor
