#include <fmt/ranges.h>

#include <set>

#include "config/toml.hpp"
#include "plan/array.hpp"
#include "support.hpp"

namespace run {
namespace {

config::Sweep sweep_of(const std::string& text, const Strings& overrides = {}) {
  const TempDir dir;
  return config::load_sweep(dir.write("c.toml", "run.command = 'x'\n" + text), overrides, {});
}

Strings point_values(const config::Sweep& sweep) {
  Strings points;
  for (const config::Config& config : sweep.points) {
    Strings values;
    for (const std::string& key : sweep.keys)
      values.push_back(config.has(key) ? config::plain_text(config.value(key)) : "-");
    points.push_back(join(values, " "));
  }
  return points;
}

TEST(Sweep, IsAGridAListOrBoth) {
  EXPECT_THAT(point_values(sweep_of("[sweep]\n'params.a' = [1, 2]\nparams.b = ['x', [3]]")),
              ElementsAre("1 x", "1 [3]", "2 x", "2 [3]"));
  EXPECT_THAT(point_values(sweep_of("[[sweep]]\nparams.a = 1\n[[sweep]]\n'params.b' = 2")),
              ElementsAre("1 -", "- 2"));
  EXPECT_THAT(point_values(sweep_of("[sweep]\npoints = [{params.a = 1}, {}]\n'train.seed' = [5, 6]")),
              ElementsAre("1 5", "1 6", "- 5", "- 6"));
}

TEST(Sweep, ArgumentsPinReplaceAndTakeBackItsKeys) {
  const std::string text = "[sweep]\n'params.a' = [1, 2]\n'params.b' = [3, 4]";
  EXPECT_THAT(point_values(sweep_of(text, {"params.a=9"})), ElementsAre("3", "4"));
  EXPECT_THAT(point_values(sweep_of(text, {"sweep.params.a=[7]", "sweep.params.b="})), ElementsAre("7"));
  EXPECT_TRUE(sweep_of(text, {"params.a=9", "params.b=9"}).keys.empty());
  EXPECT_TRUE(sweep_of("sweep.metric = 'acc'").keys.empty());
}

TEST(Sweep, RefusesWhatIsWrongAtItsLine) {
  const auto refusal = [](const std::string& text) {
    return error_of([&] { sweep_of("[sweep]\n" + text); });
  };
  EXPECT_THAT(refusal("'optimizer.lrr' = [1]"),
              AllOf(HasSubstr("c.toml:3"), HasSubstr("did you mean optimizer.lr?")));
  EXPECT_THAT(refusal("lr = [1]"), HasSubstr("params.lr"));
  EXPECT_THAT(refusal("'params.a' = 1"), HasSubstr("needs a list"));
  EXPECT_THAT(refusal("'params.a' = []"), HasSubstr("needs a list"));
  EXPECT_THAT(refusal("'run.name' = ['a']"), HasSubstr("cannot be swept"));
  EXPECT_THAT(refusal("'resources.nodes' = [1, 0]"), AllOf(HasSubstr("c.toml:3"), HasSubstr("out of range")));
  EXPECT_THAT(refusal("points = [1]"), HasSubstr("list of tables"));
  EXPECT_THAT(refusal("points = [{params.a = 1}]\n'params.a' = [2]"), HasSubstr("both"));
  EXPECT_THAT(refusal("goal = 'best'"), HasSubstr("auto, min, max"));
  std::string huge;
  for (int axis = 0; axis < 40; ++axis)
    huge += fmt::format("params.a{} = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]\n", axis);
  EXPECT_THAT(refusal(huge), HasSubstr("over 10000 points"));
}

TEST(Sweep, LeavesBracesWithItsNameAlone) {
  EXPECT_EQ(plan::Placeholders(config_of(""), {}).fill("{sweep.id}", "run.command"), "{sweep.id}");
}

// Each array as "its --array, then the arrays that it waits for".
Strings arrays_for(const std::vector<std::pair<int64_t, const char*>>& numbers_and_times, int64_t limit,
                   std::optional<int64_t> most) {
  std::vector<plan::Point> points;
  points.reserve(numbers_and_times.size());
  for (const auto& [number, time] : numbers_and_times)
    points.push_back({number, {.sbatch = {{"time", time}, {"chdir", std::to_string(number)}}}});
  Strings arrays;
  for (const plan::Array& array : plan::plan_arrays(points, {limit, most})) {
    arrays.push_back(array.sbatch.back().value.value_or(""));
    for (const size_t earlier : array.after) arrays.back() += fmt::format(" after {}", earlier);
  }
  return arrays;
}

TEST(Arrays, HoldPointsThatAskForTheSame) {
  EXPECT_THAT(arrays_for({{0, "a"}, {1, "a"}, {2, "b"}, {3, "a"}}, 1001, {}), ElementsAre("0-1,3", "2"));
  EXPECT_THAT(arrays_for({{0, "a"}, {1, "a"}, {2, "a"}, {3, "a"}, {4, "a"}}, 2, {}),
              ElementsAre("0-1", "0-1", "0"));
  EXPECT_THAT(arrays_for({{7, "a"}, {2000, "a"}}, 1001, {}), ElementsAre("0-1"));
  EXPECT_THAT(arrays_for({{0, "a"}, {1, "b"}, {2, "c"}, {3, "c"}, {4, "c"}, {5, "d"}}, 1001, 2),
              ElementsAre("0%2", "1%2", "2-4%2 after 0 after 1", "5%2 after 2"));
}

// Each task as the numbers of its points.
Strings tasks_for(const std::string& kinds, const plan::ArrayLimits& limits) {
  std::vector<plan::Point> points;
  for (const char kind : kinds)
    points.push_back({std::ssize(points), {.sbatch = {{"time", std::string(1, kind)}}}});
  Strings tasks;
  for (const plan::Array& array : plan::plan_arrays(points, limits)) {
    for (const plan::Array::Task& task : array.tasks)
      tasks.push_back(fmt::to_string(fmt::join(task.points, " ")));
  }
  return tasks;
}

TEST(Arrays, PackPointsAndShareOutTheRoomInTheQueue) {
  EXPECT_THAT(tasks_for("aaaaabb", {.size = 1001, .pack = 4}), ElementsAre("0 1 2 3", "4", "5 6"));
  EXPECT_THAT(tasks_for("aaaaa", {.size = 1001, .max_parallel = 2, .pack = 4}),
              ElementsAre("0 1", "2 3", "4"));
  EXPECT_THAT(tasks_for("aaaaabb", {.size = 1001, .jobs = 3}), ElementsAre("0 1 2 3 4", "5", "6"));
  EXPECT_THAT(tasks_for("aaaaaaa", {.size = 1001, .pack = 2, .jobs = 2}), ElementsAre("0 1 4 5", "2 3 6"));
  EXPECT_THAT(tasks_for("abc", {.size = 1001, .jobs = 2}), ElementsAre("0", "1", "2"));
}

TEST(Draws, AreRepeatableAndStayTheSameWhenTheSweepGrows) {
  const std::string text = "[sweep]\nseed = 7\nsamples = 5\n'params.lr' = { log_uniform = [1e-5, 1e-2] }\n";
  const Strings five = point_values(sweep_of(text));
  EXPECT_EQ(std::set(five.begin(), five.end()).size(), 5);
  EXPECT_EQ(five, point_values(sweep_of(text)));
  EXPECT_EQ(five, point_values(sweep_of("", {"sweep.seed=7", "sweep.samples=5",
                                             "sweep.params.lr={log_uniform=[1e-5, 1e-2]}"})));
  EXPECT_NE(five, point_values(sweep_of(text, {"sweep.seed=8"})));
  const config::Sweep more =
      sweep_of(text + "params.z.choice = ['a', 'b']\n'train.seed' = [1, 2]", {"sweep.samples=9"});
  ASSERT_EQ(more.points.size(), 18);
  for (size_t i = 0; i < 10; ++i)
    EXPECT_EQ(config::plain_text(more.points[i].value("params.lr")), five[i / 2]);
  EXPECT_TRUE(sweep_of(text, {"params.lr=0.1"}).keys.empty());
}

TEST(Draws, FollowTheirDistributions) {
  const config::Sweep sweep = sweep_of(
      "[sweep]\nseed = 1\nsamples = 2000\nparams.log.log_uniform = [1e-4, 1]\nparams.flat.uniform = [-1, 3]\n"
      "params.whole.int_uniform = [2, 5]\nparams.pick.choice = [[1], 'x']\n'train.steps'.log_uniform = [10, "
      "1000]");
  const auto share = [&](const char* key, const std::function<bool(const Json&)>& holds) {
    return static_cast<double>(
               std::ranges::count_if(sweep.points, [&](const auto& one) { return holds(one.value(key)); })) /
           2000;
  };
  EXPECT_NEAR(share("params.log", [](const Json& x) { return x >= 1e-4 && x < 1e-3; }), 0.25, 0.04);
  EXPECT_NEAR(share("params.flat", [](const Json& x) { return x >= -1 && x < 0; }), 0.25, 0.04);
  for (const int value : {2, 5})
    EXPECT_NEAR(share("params.whole", [&](const Json& x) { return x == value; }), 0.25, 0.04);
  EXPECT_NEAR(share("params.pick", [](const Json& x) { return x.is_array(); }), 0.5, 0.04);
  EXPECT_NEAR(share("train.steps", [](const Json& x) { return x.is_number_integer() && x <= 100; }), 0.5,
              0.04);
}

TEST(Draws, AreRefusedWithTheirRemedy) {
  const auto refusal = [](const std::string& text) {
    return error_of([&] { sweep_of("[sweep]\n" + text); });
  };
  EXPECT_THAT(refusal("samples = 2\nparams.a.log_uniform = [0, 1]"),
              AllOf(HasSubstr("c.toml:4"), HasSubstr("above 0")));
  EXPECT_THAT(refusal("samples = 2\nparams.a.uniform = [2, 1]"), HasSubstr("in that order"));
  EXPECT_THAT(refusal("samples = 2\nparams.a.int_uniform = [1, 2.5]"), HasSubstr("whole numbers"));
  EXPECT_THAT(refusal("samples = 2\nparams.a = {uniform = [1, 2], choice = [1]}"), HasSubstr("swept twice"));
  EXPECT_THAT(refusal("samples = 2\n'optimizer.lr'.normal = [1, 2]"), HasSubstr("the distributions are"));
  for (const std::string draw : {"{loguniform = [1, 2]}", "{distribution = 'uniform', min = 1, max = 2}"})
    EXPECT_THAT(refusal("samples = 2\n'params.lr' = " + draw), HasSubstr("the distributions are"));
  EXPECT_THAT(refusal("'optimizer.lr'.uniform = [1, 2]"), HasSubstr("set sweep.samples"));
  EXPECT_THAT(refusal("early_stop.keep_one_in = 2"), HasSubstr("needs first_step"));
  EXPECT_THAT(refusal("early_stop = true"), HasSubstr("first_step = 100"));
  EXPECT_THAT(refusal("params.a = [1]\naverage_over = 'params.b'"), HasSubstr("not swept"));
  EXPECT_THAT(refusal("'resources.nodes' = [1, 2]\npack = 2"), HasSubstr("one node"));
}

TEST(Draws, LeaveAGridOverAKeyWithADistributionsNameAsItWas) {
  const config::Sweep sweep = sweep_of("[sweep]\nparams.x.choice = [1, 2]");
  EXPECT_THAT(sweep.keys, ElementsAre("params.x.choice"));
  EXPECT_THAT(sweep.warnings, ElementsAre(HasSubstr("sweep.samples")));
}

TEST(ReadUnchecked, AgreesWithTheLoadedConfigAndIsEmptyForAMissingFile) {
  const TempDir dir;
  const config::Config config = config_of(
      "data.path = '/x'\n[params]\n'a b' = 1\nsteps = inf\nt = [{x = 1}]\nu = \"\\n[train]\\nsteps = 1\"");
  const Json values = config::read_unchecked(dir.write("config.toml", config::to_toml(config)));
  for (const auto& [key, setting] : config.settings()) EXPECT_EQ(values.at(key), setting.value) << key;
  EXPECT_FALSE(values.contains("train.epochs"));
  EXPECT_EQ(config::read_unchecked(dir.path() / "none"), Json::object());
}

}  // namespace
}  // namespace run
