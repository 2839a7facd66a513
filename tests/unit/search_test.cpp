#include <cmath>

#include "plan/job.hpp"
#include "plan/node_counts.hpp"
#include "plan/slot.hpp"
#include "search/halving.hpp"
#include "search/ranking.hpp"
#include "store/evaluations.hpp"
#include "support.hpp"

namespace run {
namespace {

search::Result result_of(std::optional<double> score, int lr, int seed, bool is_pruned = false) {
  return {score, is_pruned, {{"lr", lr}, {"seed", seed}}};
}

TEST(Ranking, PutsPrunedPointsAfterTheOthersAndThoseWithoutAScoreLast) {
  const std::vector results{result_of(std::nullopt, 0, 0), result_of(1, 1, 0, /*is_pruned=*/true),
                            result_of(3, 2, 0), result_of(std::nan(""), 3, 0), result_of(2, 4, 0)};
  EXPECT_THAT(search::rank(results, false, "").results, ElementsAre(4, 2, 1, 0, 3));
  EXPECT_THAT(search::rank(results, true, "").results, ElementsAre(2, 4, 1, 0, 3));
}

TEST(Ranking, JudgesAGroupByItsMeanAndNotByItsLuckiestSeed) {
  const search::Order order =
      search::rank({result_of(1, 1, 1), result_of(9, 1, 2), result_of(4, 2, 1), result_of(2, 2, 2),
                    result_of(0, 3, 1), result_of(std::nan(""), 3, 2)},
                   false, "seed");
  EXPECT_THAT(order.results, ElementsAre(3, 2, 0, 1, 4, 5));
  ASSERT_EQ(order.groups.size(), 3);
  EXPECT_EQ(order.groups[0].settings, Json({{"lr", 2}}));
  EXPECT_EQ(order.groups[0].mean, 3);
  EXPECT_EQ(order.groups[0].spread, std::sqrt(2));
  EXPECT_EQ(std::tuple(order.groups[2].pruned, order.groups[2].spread),
            std::tuple(1, std::optional<double>()));
}

TEST(Ranking, SlicesManyValuesIntoRanges) {
  std::vector<search::Result> results;
  results.reserve(12);
  for (int lr = 11; lr >= 0; --lr) results.push_back(result_of(std::abs(lr - 4), lr, lr % 2, lr > 9));
  Strings shown;
  for (const char* key : {"lr", "seed"}) {
    for (const search::Slice& slice : search::slice_by(results, key, false))
      shown.push_back(fmt::format("{}-{}: {} {} {}", to_line(slice.lowest), to_line(slice.highest),
                                  slice.best.value_or(-1), slice.points, slice.pruned));
  }
  EXPECT_THAT(shown, ElementsAre("0-2: 2 3 0", "3-5: 0 3 0", "6-8: 2 3 0", "9-11: 5 3 2", "0-0: 0 6 1",
                                 "1-1: 1 6 1"));
}

TEST(Halving, HasRungsThatNeverOverflow) {
  EXPECT_EQ(search::step_of_rung({100, 3}, 2), 900);
  EXPECT_EQ(search::step_of_rung({100, 1000}, 30), INT64_MAX);
}

TEST(Evaluations, AreDueAtTheFirstCheckpointAfterEachMultiple) {
  std::vector<int64_t> evaluated{0};
  for (const int64_t step : {40, 80, 120, 160, 200, 240, 450}) {
    if (store::is_due_for_evaluation(step, evaluated.back(), 100)) evaluated.push_back(step);
  }
  EXPECT_THAT(evaluated, ElementsAre(0, 120, 200, 450));
}

TEST(NodeCounts, AreThoseThatCanShareTheBatch) {
  const std::string text = "run.command = 'x'\nresources = {nodes = 8, min_nodes = 3, ranks_per_node = 2}\n";
  const auto any = plan::NodeCounts::of(config_of(text));
  EXPECT_EQ(std::tuple(any.fitting(9), any.fitting(7), any.fitting(2)), std::tuple(8, 7, 0));
  const config::Config config = config_of(text + "train.batch_size = 48");
  const auto some = plan::NodeCounts::of(config);
  EXPECT_EQ(std::tuple(some.fitting(7), some.fitting(5), some.fewest()), std::tuple(6, 4, 3));
  const plan::Options sbatch = plan::plan_job(config, {}).sbatch;
  EXPECT_THAT(sbatch, testing::IsSupersetOf(plan::Options{{"nodes", "3-8"}, {"mincpus", "2"}, {"no-kill"}}));
  EXPECT_THAT(plan::names_of(sbatch), Not(testing::Contains("ntasks-per-node")));
}

TEST(Slot, SharesNodesAndGpusOnlyIfThereAreTooFew) {
  EXPECT_EQ(plan::Slot::among(2, 4, {"n1", "n2", "n3", "n4", "n5"}, 2).value(), "1/2/n[1-2]");
  EXPECT_EQ(plan::Slot::among(2, 4, {"n1"}, 1).value(), "2/4/");
  const auto gpus_of = [](const plan::Slot& slot, Env env, int ranks) {
    slot.put_own_gpus_first(env, ranks, /*installed=*/2);
    return lookup(env, "CUDA_VISIBLE_DEVICES").value_or("unset");
  };
  const Env four{{"CUDA_VISIBLE_DEVICES", "4,5,6,7"}};
  EXPECT_EQ(gpus_of({3, 4}, four, 1), "7,4,5,6");
  EXPECT_EQ(gpus_of({5, 8}, four, 1), "5,6,7,4");
  EXPECT_EQ(gpus_of({1, 2}, four, 1), "6,7,4,5");
  EXPECT_EQ(gpus_of({1, 4}, four, 4), "4,5,6,7");
  EXPECT_EQ(gpus_of({1, 2}, {}, 1), "1,0");
}

}  // namespace
}  // namespace run
