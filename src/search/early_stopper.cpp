#include "search/early_stopper.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cmath>

#include "config/keys.hpp"
#include "metrics/readers.hpp"
#include "search/halving.hpp"

namespace run::search {

std::optional<EarlyStopper> EarlyStopper::of(const store::RunFolder& point, const store::History& history) {
  auto sweep = store::sweep_of(point);
  if (!sweep || !sweep->early_stop) return std::nullopt;
  return EarlyStopper(point, std::move(*sweep), history);
}

EarlyStopper::EarlyStopper(const store::RunFolder& point, store::Sweep sweep, const store::History& history)
    : point_(point.dir.filename()),
      sweep_(std::move(sweep)),
      rule_(sweep_.early_stop.value_or(store::EarlyStop{})) {
  for (const store::Attempt& attempt : history.attempts) {
    next_rung_ = std::max(next_rung_, attempt.rungs_passed);
    may_prune_ &= attempt.final_state() != store::State::kPruned;
  }
  if (sweep_.metric.empty() && metrics::latest_metrics(point, {"val_loss"}, INT64_MAX).contains("val_loss"))
    sweep_.metric = "val_loss";
}

std::optional<Fault> EarlyStopper::on_metrics(const Json& line, std::optional<int64_t> last_step,
                                              store::CoordinatorLog& log) {
  // Without sweep.metric, the loss counts until the point has logged a val_loss.
  if (sweep_.metric.empty() && line.contains("val_loss")) sweep_.metric = "val_loss";
  const std::string metric = sweep_.metric.empty() ? "loss" : sweep_.metric;
  const auto logged = line.find(metric);
  if (is_pruned_ || logged == line.end() || !(logged->is_number() || logged->is_null())) return std::nullopt;
  const double value = logged->is_null() ? std::nan("") : logged->get<double>();
  const int64_t step = line.at("step");
  while (step >= step_of_rung(rule_, next_rung_)) {
    const auto prune_reason = compare_at(step_of_rung(rule_, next_rung_), metric, value);
    is_pruned_ = prune_reason && may_prune_ && step < last_step.value_or(INT64_MAX);
    if (is_pruned_) {
      return Fault{.cause = cause::kPruned,
                   .detail = fmt::format("at step {}, its {} {}", step, metric, prune_reason.value_or("")),
                   .hint = "`run resume` with this point's name trains it to its end",
                   .step = step};
    }
    log.add(store::event::passed_rung(next_rung_++, step));
  }
  return std::nullopt;
}

std::optional<std::string> EarlyStopper::compare_at(int64_t rung_step, const std::string& metric,
                                                    double value) const {
  if (!std::isfinite(value)) return "was not finite";
  const fs::path dir = sweep_.rung(rung_step);
  const std::string own = fmt::format("{}={}", point_, value);
  fs::create_directories(dir);
  open_file(dir / own, O_WRONLY | O_CREAT);
  refresh(dir);
  std::vector<double> others;
  for (const std::string& name : list_dir(dir)) {
    const Strings parts = split(name, '=');
    const Json theirs = parse_json(parts.back());
    // An attempt that was killed in the middle of this comparison may have left another value.
    if (parts.front() == point_ && name != own) fs::remove(dir / name);
    if (parts.size() == 2 && parts.front() != point_ && theirs.is_number()) others.push_back(theirs);
  }
  const Comparison result = compare(value, others, rule_, config::higher_is_better(metric, sweep_.goal));
  if (result.goes_on()) return std::nullopt;
  return fmt::format("of {:.5g} was in place {} of {}, and only the best {}", value, result.place,
                     result.points,
                     result.places_kept == 1 ? "goes on" : fmt::format("{} go on", result.places_kept));
}

}  // namespace run::search
