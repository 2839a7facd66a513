#include "train/progress.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "train/session_impl.hpp"

namespace run::train {
namespace {

std::string describe_hosts(const std::vector<Host>& hosts) {
  Strings parts;
  for (const Host& host : hosts) {
    Strings devices = host.devices;
    devices.erase(std::unique(devices.begin(), devices.end()), devices.end());
    parts.push_back(fmt::format("{} ({} on {})", host.name, count_of(std::ssize(host.ranks), "rank"),
                                join(devices, " ")));
  }
  return abridge(parts, 8);
}

}  // namespace

double Progress::seconds_per_step(int64_t step) {
  const auto now = Clock::now();
  return std::chrono::duration<double>(now - std::exchange(since_, now)).count() /
         static_cast<double>(step - std::exchange(timed_step_, step));
}

void print_summary(const Training& training, int64_t parameters, const std::vector<std::string>& optimizers) {
  const Session& session = training.session;
  const config::Config& settings = session.impl().settings;
  const int64_t batch = settings.integer("train.batch_size");
  std::string text = fmt::format("training {} parameters on {} (device {}, backend {}), batch {}", parameters,
                                 count_of(session.world_size(), "rank"), session.device().str(),
                                 session.world().backend(), batch);
  const auto row = [&](const char* label, const std::string& value) {
    text += fmt::format("\n  {:<11}{}", label, value);
  };
  row("hosts", describe_hosts(session.impl().hosts));
  row("steps", fmt::format("{}, each of {} on a rank, accumulation {}, {}, seed {}", training.last_step,
                           count_of(batch / session.world_size(), "sample"), session.impl().accumulation(),
                           settings.text("train.precision"), session.seed()));
  for (const std::string& optimizer : optimizers) row("optimizer", optimizer);
  session.print(text);
}

void print_step(const Training& training, double loss, double seconds_per_step) {
  const auto left = std::chrono::seconds(std::llround(
      std::min(std::ceil(seconds_per_step * static_cast<double>(training.last_step - training.step)), 1e12)));
  const auto rate = training.metrics.find("lr");
  training.session.print(
      fmt::format("step {:>{}}/{}  loss {:.4f}  lr {:.2e}  {:.1f} ms/step  {} left{}", training.step,
                  std::to_string(training.last_step).size(), training.last_step, loss,
                  rate != training.metrics.end() ? rate->second : 0.0, seconds_per_step * 1000,
                  format_duration(left), describe(training.metrics, "val_")));
}

std::string describe(const Metrics& metrics, std::string_view prefix) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    if (name.starts_with(prefix))
      text.insert(name.substr(prefix.size()) == "loss" ? 0 : text.size(),
                  fmt::format("  {} {:.4f}", name, value));
  }
  return text;
}

std::string names_in(const Metrics& metrics) {
  return fmt::to_string(fmt::join(std::views::keys(metrics), ", "));
}

}  // namespace run::train
