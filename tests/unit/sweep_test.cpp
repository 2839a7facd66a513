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
  for (const plan::Array& array : plan::plan_arrays(points, limit, most)) {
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
