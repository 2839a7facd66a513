#pragma once

#include "slurm.hpp"
#include "supervisor/shared_job.hpp"

// A job that the run shares with other points of a sweep. Its script is the real code. The other points are
// models, which work for a while and stop when they are told to.
namespace run::simulator {

// What supervisor::run_shared_job does.
class SharedScript final : public Process, private supervisor::PointsAccess {
 public:
  SharedScript(World& world, const store::Allocation& allocation);

  void signal(int number) override;
  void on_point_exit(size_t point);

 private:
  std::optional<store::History> history_of(size_t point) override;
  bool start(size_t point, size_t slot) override;
  void signal(size_t point, int number) override;
  void on_exit(int status) override;
  void advance(int failures = 0);

  World& world_;
  Thread thread_;
  SimulatedAccess access_;
  supervisor::SharedJob job_;
  std::map<size_t, Process*> running_;
};

// Throws a Violation if the job is ended or requeued by `run` while another point is at work in it.
void check_no_other_point_is_hit(World& world);

}  // namespace run::simulator
