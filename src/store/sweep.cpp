#include "store/sweep.hpp"

#include "base/error.hpp"
#include "base/json.hpp"

namespace run::store {

void Sweep::set_rules(const Json& rules) {
  metric = rules.value("metric", metric);
  goal = rules.value("goal", goal);
  if (rules.contains("rank_by")) ranks_by_best = rules.at("rank_by") == "best";
  average_over = rules.value("average_over", average_over);
  if (const auto rule = find_field<Json>(rules, "early_stop")) {
    early_stop = {std::max<int64_t>(1, rule->at("first_step")),
                  std::max<int64_t>(2, rule->value("keep_one_in", EarlyStop{}.keep_one_in))};
  }
  pack = std::max<int64_t>(1, rules.value("pack", pack));
}

void write_sweep(const Sweep& sweep) {
  const auto& rule = sweep.early_stop;
  replace_file(
      sweep.dir / kSweepFile,
      to_pretty({{"format", kSweepFormat},
                 {"created", sweep.created},
                 {"points", sweep.points},
                 {"keys", sweep.keys},
                 {"metric", sweep.metric},
                 {"goal", sweep.goal},
                 {"rank_by", sweep.ranks_by_best ? "best" : "last"},
                 {"average_over", sweep.average_over},
                 {"early_stop",
                  rule ? Json{{"first_step", rule->first_step}, {"keep_one_in", rule->keep_one_in}} : Json()},
                 {"pack", sweep.pack},
                 {"seed", or_null(sweep.seed)},
                 {"draws", sweep.draws}}));
}

Sweep read_sweep(const fs::path& dir) {
  const fs::path path = dir / kSweepFile;
  try {
    const Json json = parse_json(read_file(path));
    check_format(dir, json.at("format"), kSweepFormat, "use a later version");
    Sweep sweep{dir, json.at("created"), json.at("points"), json.at("keys")};
    sweep.set_rules(json);
    sweep.seed = find_field<int64_t>(json, "seed");
    sweep.draws = json.value("draws", int64_t{0});
    return sweep;
  } catch (const Json::exception&) {
    throw UsageError(path.string() + " is damaged",
                     "restore it; each point can still be named by its folder");
  }
}

std::optional<Sweep> sweep_of(const RunFolder& run) {
  return run.is_point() ? std::optional(read_sweep(run.dir.parent_path())) : std::nullopt;
}

}  // namespace run::store
