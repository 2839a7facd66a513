#include <algorithm>
#include <numeric>

#include "config/training.hpp"
#include "property.hpp"
#include "support.hpp"
#include "train/order.hpp"
#include "train/position.hpp"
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

TEST(Schedule, WarmsUpThenFollowsItsShape) {
  using enum Schedule::Shape;
  const auto rates = [](Schedule::Shape shape) {
    const Schedule schedule{shape, 1.0, 0.1, 100, 500, 0.5};
    return std::vector{schedule.rate(1, 2100), schedule.rate(100, 2100), schedule.rate(600, 2100),
                       schedule.rate(601, 2100), schedule.rate(2100, 2100)};
  };
  const auto are = [](const std::vector<double>& expected) {
    return testing::Pointwise(testing::DoubleNear(1e-3), expected);
  };
  EXPECT_THAT(rates(kConstant), are({0.01, 1, 1, 1, 1}));
  EXPECT_THAT(rates(kCosine), are({0.01, 1, 0.868, 0.868, 0.1}));
  EXPECT_THAT(rates(kLinear), are({0.01, 1, 0.775, 0.775, 0.1}));
  EXPECT_THAT(rates(kStep), are({0.01, 1, 1, 0.5, 0.125}));
  EXPECT_DOUBLE_EQ((Schedule{kCosine, 1.0, 0.1, 10}).rate(10, 10), 1.0);
}

TEST(LastStep, IsTheFirstLimitThatIsReached) {
  EXPECT_EQ(last_step({}, 7, {}, 100, 10), 7);
  EXPECT_EQ(last_step({}, {}, 2, 101, 10), 21);
  EXPECT_EQ(last_step({}, 7, 2, 100, 10), 7);
  EXPECT_EQ(last_step({.step = 10, .samples = 100}, {}, 2, 100, 50), 12);
  EXPECT_EQ(last_step({.step = 30, .samples = 300}, {}, 2, 100, 10), 30);
}

TEST(LossScale, HalvesOnOverflowAndDoublesAfterASoundStretch) {
  LossScale scale;
  scale.update(false);
  scale.update(true);
  for (int step = 1; step < LossScale::kGrowthSteps; ++step) scale.update(false);
  EXPECT_EQ(scale.value, 32768);
  scale.update(false);
  EXPECT_EQ(scale.value, 65536);
}

TEST(ParameterGroups, InheritWhatTheyDoNotSet) {
  const auto groups = config::parameter_groups(config_of(R"(
      [optimizer]
      lr = 1.0
      min_lr = 0.5
      beta1 = 0.8
      groups.a = {match = ["a*"], lr = 0.1}
      groups.b = {match = ["b*"], kind = "sgd"})"));
  ASSERT_EQ(groups.size(), 3);
  EXPECT_EQ(groups[1].settings.number("optimizer.min_lr"), 0.05);
  EXPECT_EQ(groups[1].settings.number("optimizer.beta1"), 0.8);
  EXPECT_EQ(groups[1].settings.number("optimizer.weight_decay"), 0.1);
  EXPECT_EQ(groups[2].settings.number("optimizer.weight_decay"), 0);
}

TEST(TrainingKeys, ThatContradictEachOtherAreRefused) {
  const std::vector<std::pair<Strings, std::string>> cases{
      {{"optimizer.schedule=step"}, "needs optimizer.drop_every"},
      {{"optimizer.groups.a.lr=1"}, "group a has no match"},
      {{"optimizer.groups.a.grad_clip=1"}, "with match and any of kind, lr"},
      {{"train.accumulation=9"}, "8 samples, too few for 9 parts"},
      {{"train.backend=nccl"}, "needs GPUs"},
      {{"train.recipe=classifier", "model.layers=2"}, "a key of the gpt recipe"},
      {{"train.recipe=classifier", "train.mode=sample"}, "only the gpt recipe"},
      {{"train.batch_size=3", "train.mode=test"}, "nothing was thrown"}};
  for (const auto& one : cases)
    EXPECT_THAT(error_of([&] { config::check_training(config_of("data.path = 'x'", one.first), 2); }),
                HasSubstr(one.second));
}

TEST(TrainingKeys, EpochsTakeThePlaceOfTheDefaultSteps) {
  EXPECT_FALSE(config_of("train.epochs = 2").has("train.steps"));
  EXPECT_FALSE(
      config::with_training_defaults(config_of("train.epochs = 2", {"run.command=x"})).has("train.steps"));
}

}  // namespace
}  // namespace run::train
