#include "checkpoint/best.hpp"

#include <algorithm>

#include "base/file_tree.hpp"
#include "base/json.hpp"

namespace run::checkpoint {
namespace {

constexpr const char* kBest = "best";
constexpr size_t kMaxValues = 100'000;  // for a metric that is logged at every step

}  // namespace

bool BestCheckpoint::add_value(int64_t step, double value) {
  if (waiting_ && waiting_->step == step) {
    const fs::path dir = waiting_->dir;
    waiting_.reset();
    return label_if_best(dir, value);
  }
  if (values_.size() == kMaxValues) values_.pop_front();
  values_.push_back({step, value});
  return false;
}

void BestCheckpoint::add_checkpoint(const Checkpoint& checkpoint, bool was_deferred) {
  // A background save is committed after later steps have been logged.
  const auto found = std::find_if(values_.rbegin(), values_.rend(), [&](const Value& one) {
    return !was_deferred || one.step <= checkpoint.step;
  });
  waiting_ = {checkpoint.dir, checkpoint.step, std::nullopt};
  if (found == values_.rend()) return;
  const Value latest = *found;
  values_.erase(values_.begin(), found.base());
  waiting_->earlier_value = latest.value;
  if (latest.step == checkpoint.step) use_earlier_value();
}

void BestCheckpoint::use_earlier_value() {
  const auto waiting = std::exchange(waiting_, std::nullopt);
  if (waiting && waiting->earlier_value) label_if_best(waiting->dir, *waiting->earlier_value);
}

bool BestCheckpoint::label_if_best(const fs::path& checkpoint, double value) const {
  if (!examine(checkpoint)) return false;
  // The newest checkpoint with the label is the best so far.
  for (const Checkpoint& one : list_checkpoints(checkpoint.parent_path())) {
    const auto text = read_file_if_there(label_file(one.dir, kBest));
    if (!text) continue;
    const Json label = parse_json(*text);
    if (!label.is_object() || label.value("metric", "") != monitor_.metric) break;
    const double best = label.at("value");
    if (monitor_.higher_is_better ? value <= best : value >= best) return false;
    break;
  }
  add_label(checkpoint, kBest,
            to_pretty({{"format", kFormat}, {"metric", monitor_.metric}, {"value", value}}));
  return true;
}

}  // namespace run::checkpoint
