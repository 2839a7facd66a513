#include "train/optimizer.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/error.hpp"

namespace run::train {
namespace {

bool is_adamw(const config::Config& settings) { return settings.text("optimizer.kind") == "adamw"; }

Schedule schedule_of(const config::Config& settings) {
  constexpr std::array kShapes{"constant", "cosine", "linear", "step"};
  const double peak = settings.number("optimizer.lr");
  return {enum_named<Schedule::Shape>(kShapes, settings.text("optimizer.schedule"))
              .value_or(Schedule::Shape::kCosine),
          peak,
          settings.find<double>("optimizer.min_lr").value_or(peak / 10),
          settings.integer("optimizer.warmup_steps"),
          settings.find<int64_t>("optimizer.drop_every").value_or(1),
          settings.number("optimizer.drop_factor")};
}

bool matches(const std::string& pattern, const NamedTensor& parameter) {
  const auto fits = [&](const std::string& name) { return fnmatch(pattern.c_str(), name.c_str(), 0) == 0; };
  return fits(parameter.name) || std::ranges::any_of(parameter.aliases, fits);
}

void check_patterns(const config::ParameterGroup& group, const NamedTensors& parameters) {
  constexpr size_t kShown = 12;
  for (const std::string& pattern : group.patterns) {
    if (std::ranges::any_of(parameters, [&](const NamedTensor& one) { return matches(pattern, one); }))
      continue;
    Strings names;
    for (const NamedTensor& parameter : parameters) names.push_back(parameter.name);
    std::ranges::stable_sort(names, {},
                             [&](const std::string& name) { return edit_distance(pattern, name); });
    names.resize(std::min(names.size(), kShown));
    group.settings.reject(group.key("match"),
                          fmt::format("\"{}\" matches no parameter that is trained", pattern),
                          "* stands for any text; the nearest names are " + join(names, ", "));
  }
}

}  // namespace

Optimizer::Optimizer(const NamedTensors& parameters, const config::Config& config) {
  for (const config::ParameterGroup& group : config::parameter_groups(config)) {
    check_patterns(group, parameters);
    rules_.push_back({group, schedule_of(group.settings)});
  }
  for (const NamedTensor& parameter : parameters) {
    Rule* chosen = &rules_.front();
    for (Rule& rule : rules_) {
      if (std::ranges::none_of(rule.group.patterns,
                               [&](const std::string& one) { return matches(one, parameter); }))
        continue;
      if (chosen != &rules_.front()) {
        config.reject(rule.group.key("match"),
                      fmt::format("{} is in both the groups {} and {}", parameter.name, chosen->group.name,
                                  rule.group.name),
                      "narrow one of the patterns");
      }
      chosen = &rule;
    }
    add(*chosen, parameter);
  }
}

void Optimizer::add(Rule& rule, const NamedTensor& parameter) {
  const config::Config& settings = rule.group.settings;
  const at::Tensor& tensor = parameter.tensor;
  // Biases and gains, which have one dimension, do not decay by default.
  const bool decays = tensor.dim() >= 2 || settings.flag("optimizer.decay_all");
  Slot& slot = rule.batches[{tensor.scalar_type(), decays}].emplace_back(Slot{tensor});
  const auto add_moment = [&](const char* name) {
    moments_.push_back({parameter.name + "." + name, slot.state.emplace_back(at::zeros_like(tensor))});
  };
  if (is_adamw(settings)) {
    if (tensor.scalar_type() == at::kHalf) {
      throw Error(
          "AdamW cannot train " + parameter.name + " in fp16, where its squared gradients would vanish",
          "leave the model in fp32, and set train.precision = \"fp16\"");
    }
    add_moment("exp_avg");
    add_moment("exp_avg_sq");
    step_counts_.push_back({parameter.name + ".step",
                            slot.state.emplace_back(at::zeros({}, tensor.options().dtype(at::kFloat)))});
  } else if (settings.number("optimizer.momentum") > 0) {
    add_moment("momentum_buffer");
  }
}

void Optimizer::update(int64_t step, int64_t last_step) {
  const c10::NoGradGuard no_grad;
  for (const Rule& rule : rules_) {
    for (const auto& [kind, slots] : rule.batches)
      update(rule.group.settings, slots, rule.schedule.rate(step, last_step), kind.second);
  }
}

void Optimizer::update(const config::Config& settings, const std::vector<Slot>& slots, double rate,
                       bool decays) {
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> gradients;
  std::array<std::vector<at::Tensor>, 3> state;
  for (const Slot& slot : slots) {
    if (!slot.parameter.grad().defined()) continue;
    parameters.push_back(slot.parameter);
    gradients.push_back(slot.parameter.grad());
    for (size_t i = 0; i < slot.state.size(); ++i) state.at(i).push_back(slot.state[i]);
  }
  if (parameters.empty()) return;
  const double decay = decays ? settings.number("optimizer.weight_decay") : 0.0;
  if (is_adamw(settings)) {
    at::_foreach_add_(state[2], 1);
    at::_fused_adamw_(parameters, gradients, state[0], state[1], {}, state[2], rate,
                      settings.number("optimizer.beta1"), settings.number("optimizer.beta2"), decay,
                      settings.number("optimizer.eps"),
                      /*amsgrad=*/false, /*maximize=*/false);
    return;
  }
  // The fused kernel is not used, since before LibTorch 2.14 it is wrong for 16-bit weights on CPUs.
  if (decay > 0) gradients = at::_foreach_add(gradients, parameters, decay);
  if (const double momentum = settings.number("optimizer.momentum"); momentum > 0) {
    at::_foreach_mul_(state[0], momentum);
    at::_foreach_add_(state[0], gradients);
    gradients =
        settings.flag("optimizer.nesterov") ? at::_foreach_add(gradients, state[0], momentum) : state[0];
  }
  at::_foreach_add_(parameters, gradients, -rate);
}

Metrics Optimizer::rates(int64_t step, int64_t last_step) const {
  Metrics rates;
  for (const Rule& rule : rules_)
    rates[rule.group.name.empty() ? "lr" : "lr_" + rule.group.name] = rule.schedule.rate(step, last_step);
  return rates;
}

Strings Optimizer::describe() const {
  Strings lines;
  for (const auto& [group, schedule, batches] : rules_) {
    int64_t count = 0;
    for (const auto& [kind, slots] : batches) {
      for (const Slot& slot : slots) count += slot.parameter.numel();
    }
    if (batches.empty()) continue;
    lines.push_back(fmt::format(
        "{}{} for {}, lr {:g}, {}{}", group.name.empty() ? "" : group.name + ": ",
        group.settings.text("optimizer.kind"), count_of(count, "parameter"), schedule.peak,
        group.settings.text("optimizer.schedule"),
        schedule.warmup_steps > 0 ? " after " + count_of(schedule.warmup_steps, "warm-up step") : ""));
  }
  return lines;
}

}  // namespace run::train
