#include <algorithm>
#include <numeric>

#include "property.hpp"
#include "train/order.hpp"
#include "train/schedule.hpp"

namespace run::train {
namespace {

std::vector<int64_t> epoch_of(const SampleOrder& order, int64_t size, int64_t epoch) {
  std::vector<int64_t> samples(static_cast<size_t>(size));
  int64_t position = epoch * size;
  for (int64_t& sample : samples) sample = order.at(position++);
  return samples;
}

TEST(SampleOrder, VisitsEverySampleOncePerEpoch) {
  check_property([](uint8_t count, uint64_t seed, uint8_t epoch) {
    const int64_t size = count + 1;
    std::vector<int64_t> seen = epoch_of({size, seed}, size, epoch);
    std::vector<int64_t> all(seen.size());
    std::iota(all.begin(), all.end(), 0);
    std::ranges::sort(seen);
    RC_ASSERT(seen == all);
  });
}

TEST(SampleOrder, DiffersBySeedAndEpoch) {
  EXPECT_NE(epoch_of({100, 1}, 100, 0), epoch_of({100, 1}, 100, 1));
  EXPECT_NE(epoch_of({100, 1}, 100, 0), epoch_of({100, 2}, 100, 0));
}

TEST(SampleOrder, SpreadsNeighboursEvenly) {
  const SampleOrder order(1'000'000, 1337);
  double distance = 0;
  for (int i = 0; i < 10'000; ++i)
    distance += static_cast<double>(std::abs(order.at(i) - order.at(i + 1))) / 1e10;
  EXPECT_NEAR(distance, 1.0 / 3, 0.01);  // that of two uniform draws
}

TEST(Schedule, WarmsUpThenFollowsACosine) {
  const Schedule schedule{.peak = 1.0, .floor = 0.1, .warmup_steps = 100, .steps = 2100};
  EXPECT_DOUBLE_EQ(schedule.rate(1), 0.01);
  EXPECT_DOUBLE_EQ(schedule.rate(100), 1.0);
  EXPECT_DOUBLE_EQ(schedule.rate(1100), 0.55);
  EXPECT_DOUBLE_EQ(schedule.rate(2100), 0.1);
  EXPECT_DOUBLE_EQ((Schedule{1.0, 0.1, 10, 10}).rate(10), 1.0);
}

}  // namespace
}  // namespace run::train
