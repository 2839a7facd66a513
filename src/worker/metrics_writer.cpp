#include "worker/metrics_writer.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "store/history.hpp"

namespace run::worker {

void MetricsWriter::add(Json values) {
  try {
    if (!file_) {
      store::check_holds_run(attempt_.folder, attempt_.run_id);
      file_.emplace(attempt_.folder.metrics());
    }
    // This is not checked for every line, which would poll a shared file system.
    if (Clock::now() - checked_at_ > std::chrono::seconds(5)) {
      checked_at_ = Clock::now();
      superseded_ = store::is_superseded(attempt_.folder, attempt_.number);
    }
    if (superseded_) return;
    values["attempt"] = attempt_.number;
    file_->append(values);
  } catch (const Error& error) {
    if (!std::exchange(warned_, true)) warn("{}", error.what());
  }
}

}  // namespace run::worker
