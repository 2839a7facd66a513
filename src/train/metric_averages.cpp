#include "train/metric_averages.hpp"

#include <ATen/ATen.h>

#include "base/json.hpp"
#include "train/exchange.hpp"

namespace run::train {

void MetricAverages::add(const std::string& name, const at::Tensor& mean, int64_t samples) {
  Sum& sum = sums_[name];
  const at::Tensor part = mean.detach().to(world_.device(), at::kDouble).reshape({}) * samples;
  sum = {sum.total.defined() ? sum.total + part : part, sum.samples + samples};
}

Metrics MetricAverages::means() {
  // The table has a total and a count for each metric. Its last row counts the names that have no row yet.
  const at::Tensor table =
      at::zeros({std::ssize(rows_) + 1, 2}, at::TensorOptions(world_.device()).dtype(at::kDouble));
  Strings news;
  for (const auto& [name, sum] : sums_) {
    if (!rows_.contains(name)) {
      news.push_back(name);
      continue;
    }
    table[rows_.at(name)][0].copy_(sum.total);
    table[rows_.at(name)][1].fill_(sum.samples);
  }
  table[-1].fill_(std::ssize(news));
  world_.all_reduce(table);
  const at::Tensor on_host = table.cpu();
  const auto values = on_host.accessor<double, 2>();
  if (values[std::ssize(rows_)][0] > 0) {
    for (const std::string& names : gather_text(world_, Json(news).dump())) {
      for (const std::string& name : parse_json(names).get<Strings>()) rows_.emplace(name, std::ssize(rows_));
    }
    return means();
  }
  Metrics means;
  for (const auto& [name, row] : rows_) {
    if (values[row][1] > 0) means[name] = values[row][0] / values[row][1];
  }
  return means;
}

}  // namespace run::train
