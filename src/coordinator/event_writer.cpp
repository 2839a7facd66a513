#include "coordinator/event_writer.hpp"

#include <algorithm>

namespace run::coordinator {

using namespace std::chrono_literals;

EventWriter::EventWriter(Background& background, const store::AttemptRef& attempt)
    : background_(background), log_(attempt.folder, attempt.number) {}

void EventWriter::record(std::function<void(store::CoordinatorLog&)> write) {
  background_.post([this, write = std::move(write)] { write(log_); });
}

void EventWriter::note_lost(const std::string& host) {
  if (lost_.insert(host).second) record([host](store::CoordinatorLog& log) { log.lost(host); });
}

void EventWriter::note_last_step(int64_t step) {
  if (step > 0 && std::exchange(last_step_, step) != step)
    record([step](store::CoordinatorLog& log) { log.last_step(step); });
}

void EventWriter::note_progress(const protocol::Heartbeat& all, Duration age, bool last) {
  if (all.client && !std::exchange(client_, true)) record([](store::CoordinatorLog& log) { log.client(); });
  const bool due = last || !noted_step_ || age - noted_at_ >= std::max<Duration>(1s, age / 100);
  if (!all.step || all.step == noted_step_ || !due) return;
  std::tie(noted_step_, noted_at_) = std::tie(all.step, age);
  record([first = all.first_step.value_or(0), step = *all.step](store::CoordinatorLog& log) {
    log.progress(first, step);
  });
}

void EventWriter::close(Loop::Callback then) {
  background_.post([this] { log_.sync(); }, [then = std::move(then)](const auto& /*error*/) { then(); });
}

}  // namespace run::coordinator
