#include "config/keys.hpp"
#include "config/reference.hpp"
#include "config/rules.hpp"
#include "config/toml.hpp"
#include "property.hpp"
#include "support.hpp"

namespace run::config {
namespace {

std::string rejection(const std::string& text, const Strings& overrides = {}) {
  return error_of([&] { config_of(text, overrides); });
}

Json values_of(const Config& config) {
  Json values;
  for (const auto& [name, setting] : config.settings()) values[name] = setting.value;
  return values;
}

TEST(Config, TheDefaultHeartbeatSlowsDownForThousandsOfTasks) {
  const auto heartbeat = [](const Strings& overrides) {
    return config_of("resources = { nodes = 2000, gpus_per_node = 8 }", overrides)
        .text("recovery.heartbeat_timeout");
  };
  EXPECT_EQ(heartbeat({}), "40s");
  EXPECT_EQ(heartbeat({"launch.tasks=per-node"}), "10s");
  EXPECT_EQ(heartbeat({"recovery.heartbeat_timeout=10s"}), "10s");
}

TEST(Config, LayersLieInOrder) {
  const TempDir dir;
  dir.write("home/.config/run/config.toml", "[slurm]\naccount = 'mine'\npartition = 'user'\nqos = 'user'");
  dir.write("base/base.toml", "[slurm]\npartition = 'base'\nqos = 'base'\nconstraint = 'base'");
  const auto file =
      dir.write("gpt.toml", "extends = 'base/base.toml'\n[slurm]\nqos = 'own'\nconstraint = 'own'");
  const Config config = load(file, {"slurm.constraint=a&b"}, {{"HOME", dir.path() / "home"}});
  EXPECT_EQ(config.text("slurm.account"), "mine");
  EXPECT_EQ(config.text("slurm.partition"), "base");
  EXPECT_EQ(config.text("slurm.qos"), "own");
  EXPECT_EQ(config.text("slurm.constraint"), "a&b");
  EXPECT_EQ(config.text("run.name"), "gpt");
  EXPECT_EQ(config.integer("resources.nodes"), 1);
}

TEST(Config, AListMayTakeInTheOneBelow) {
  const std::string base = "setup.job = ['a', 'b']";
  EXPECT_THAT(config_of(base, {"setup.job=['0', '...', 'c']"}).list("setup.job"),
              ElementsAre("0", "a", "b", "c"));
  EXPECT_THAT(config_of(base, {"setup.job=['c']"}).list("setup.job"), ElementsAre("c"));
  EXPECT_THAT(config_of("setup.job = ['...', 'c']").list("setup.job"), ElementsAre("c"));
}

TEST(Config, AValueAndATableOfOneNameReplaceEachOther) {
  EXPECT_THAT(config_of("params = {a = {b = 1}, ab = 1}", {"params.a=2"}).names_in("params"),
              ElementsAre("a", "ab"));
  EXPECT_THAT(config_of("params.a = 1", {"params.a.b.c=2"}).names_in("params"), ElementsAre("a.b.c"));
}

TEST(Config, EmptyTextTakesAValueBack) {
  const Config config = config_of("[resources]\nmemory = '4G'\nnodes = 3\n[env]\nA = ''",
                                  {"resources.memory=", "resources.nodes="});
  EXPECT_FALSE(config.has("resources.memory"));
  EXPECT_EQ(config.integer("resources.nodes"), 1);
  EXPECT_EQ(config.text("env.A"), "");
}

TEST(Config, APathStartsWhereItWasWritten) {
  const TempDir dir;
  dir.write("base/base.toml", "[data]\npath = 'input.txt'");
  const auto file = dir.write("gpt.toml", "extends = 'base/base.toml'");
  EXPECT_EQ(load(file, {}, {}).text("data.path"), dir.path() / "base/input.txt");
  EXPECT_EQ(load(file, {"data.path=x.txt"}, {}).text("data.path"), fs::current_path() / "x.txt");
  EXPECT_EQ(load(file, {}, {}).text("run.root"), fs::current_path() / "runs");
}

TEST(Config, PathsExpandHomeAndVariables) {
  const Env env{{"HOME", "/home/me"}, {"SCRATCH", "/scratch"}};
  EXPECT_EQ(config_of("run.root = '~/runs/'", {}, env).text("run.root"), "/home/me/runs");
  EXPECT_EQ(config_of("run.root = '$SCRATCH/a$$b${SCRATCH}'", {}, env).text("run.root"),
            "/scratch/a$b/scratch");
  EXPECT_THAT(rejection("run.root = '$NOPE/runs'"),
              HasSubstr("c.toml:1: run.root uses $NOPE, which is not set"));
}

TEST(Config, OverridesTakeTheTypeOfTheirKey) {
  const Config config =
      config_of("", {"run.name=007", "train.steps=1e4", "optimizer.lr=1", "params.n=4", "params.s=a # b",
                     "params.l=[1, 2]", "env.A=1.50", "run.command=[\"a\", 1]", "slurm.qos='x y'"});
  EXPECT_EQ(config.value("run.name"), "007");
  EXPECT_EQ(to_line(config.value("train.steps")), "10000");
  EXPECT_EQ(to_line(config.value("optimizer.lr")), "1.0");
  EXPECT_EQ(config.value("params.n"), 4);
  EXPECT_EQ(config.value("params.s"), "a # b");
  EXPECT_EQ(to_line(config.value("params.l")), "[1,2]");
  EXPECT_EQ(config.value("env.A"), "1.50");
  EXPECT_THAT(config.list("run.command"), ElementsAre("a", "1"));
  EXPECT_EQ(config.value("slurm.qos"), "x y");
}

TEST(Config, BadInputNamesLineAndRemedy) {
  const std::vector<std::array<const char*, 3>> cases{
      {"\n[resources]\nndoes = 2", "c.toml:3: unknown key resources.ndoes", "did you mean resources.nodes?"},
      {"[resource]\nnodes = 2", "c.toml:2: unknown key resource.nodes", "did you mean resources.nodes?"},
      {"[slurm]\nnodes = 2", "c.toml:2: unknown key slurm.nodes", "did you mean resources.nodes?"},
      {"nodes = 2", "c.toml:1: unknown key nodes", "did you mean resources.nodes?"},
      {"[resources]\ngpus = 2", "c.toml:2: unknown key", "did you mean resources.gpus_per_node?"},
      {"[model]\nlayer = 2", "c.toml:2: unknown key", "did you mean model.layers?"},
      {"[param]\nlr = 2", "c.toml:2: unknown key", "did you mean params.lr?"},
      {"[checkpoint]\nsomething = 2", "c.toml:2: unknown key", "[checkpoint] has every, keep"},
      {"[run]\nextends = 'a'", "c.toml:2: extends is inside a table", "move it"},
      {"[resources]\nnodes = 'two'", "c.toml:2: resources.nodes must be a whole number, not \"two\"",
       "like 4"},
      {"[resources]\nnodes = 1.5", "c.toml:2: resources.nodes must be a whole number, not 1.5", "like 4"},
      {"[resources]\nnodes = 0", "c.toml:2: resources.nodes is 0, which is out of range", "use 1 to"},
      {"[resources]\ntime = 30", "c.toml:2: resources.time = 30 is ambiguous", "\"30m\""},
      {"resources.time = '1:30'", "as 1 minutes and 30 seconds", "\"1h30m\""},
      {"[resources]\nmemory = 64", "c.toml:2: resources.memory must be a size", "\"64G\""},
      {"[optimizer]\nlr = nan", "c.toml:2: optimizer.lr must be a number, not nan", "1e-3"},
      {"[train]\nrecipe = 'cnn'", "c.toml:2: train.recipe cannot be \"cnn\"", "use one of: gpt"},
      {"[slurm]\nqos = \"a\\nb\"", "c.toml:2: slurm.qos holds a line break", "remove it"},
      {"[slurm]\nsbatch_args = '--x'", "c.toml:2: slurm.sbatch_args must be a list", "in brackets"},
      {"[run]\nlaunch.tasks = 1", "c.toml:2: unknown key", "above the first table"},
      {"[run]\ncommand = []", "c.toml:2: run.command is empty", "name a program"},
      {"[resources]\ntime = 4h", "c.toml:2: not valid TOML", "text goes in quotes"},
      {"[resources\n", "c.toml:1: not valid TOML", "[resources]"},
      {"run.name\u00a0= 'a'", "c.toml:1: not valid TOML", "no-break space"},
      {"[run]\nname = été", "c.toml:2: not valid TOML", "text goes in quotes"},
      {"a = 1\na = 2", "c.toml:2: not valid TOML", "only once"},
      {"\nextends = 'nope.toml'", "c.toml:2: cannot open", "relative to the file"},
      {"extends = 'c.toml'", "c.toml:1: extends goes in a circle", "remove extends"}};
  for (const auto& [text, cause, hint] : cases)
    EXPECT_THAT(rejection(text), AllOf(HasSubstr(cause), HasSubstr(hint)));
}

TEST(Config, BadOverridesNameTheArgument) {
  EXPECT_THAT(rejection("", {"train.step=5"}),
              HasSubstr("argument 'train.step=5': unknown key train.step | did you mean train.steps?"));
  EXPECT_THAT(rejection("", {"train.steps"}), HasSubstr("expected KEY=VALUE"));
  EXPECT_THAT(rejection("", {"train.steps=many"}),
              HasSubstr("argument 'train.steps=many': train.steps must be"));
}

TEST(Config, RefusesWhatIsTooLargeOrTooDeep) {
  EXPECT_THAT(rejection(std::string(300'000, '#')), HasSubstr("larger than 256 KiB"));
  std::string dotted;
  for (int i = 0; i < 100'000; ++i) dotted += "a.";
  const TempDir dir;
  for (int i = 0; i < 20; ++i)
    dir.write(fmt::format("{}.toml", i), fmt::format("extends = '{}.toml'", i + 1));
  EXPECT_THAT(error_of([&] { load(dir.path() / "0.toml", {}, {}); }), HasSubstr("more than 16 files"));
  EXPECT_THAT(rejection(dotted + "a = 1"), HasSubstr("dots"));
  EXPECT_THAT(rejection("params.a = " + std::string(20, '[') + std::string(20, ']')),
              HasSubstr("nest over 16 deep"));
}

TEST(Config, AProgramOfOnesOwnHasItsOwnModelKeys) {
  const Config config = config_of("run.command = 'x'\nmodel.depth = 3\nmodel.layers = [1, 2]");
  EXPECT_EQ(config.integer("model.depth"), 3);
  EXPECT_EQ(config_of("run.command = 'x'\ndata.path = 's3://a/b'").text("data.path"), "s3://a/b");
  EXPECT_FALSE(config.has("train.batch_size"));
  EXPECT_EQ(with_training_defaults(config).integer("train.batch_size"), 16);
}

TEST(Config, RulesBetweenKeys) {
  const auto broken = [](const std::string& text, int ranks = 1) {
    return error_of([&] { check_rules(config_of("data.path = 'x'\n" + text), ranks); });
  };
  EXPECT_THAT(broken("train.batch_size = 10", 4),
              AllOf(HasSubstr("c.toml:2: train.batch_size 10 cannot be shared equally by 4 ranks"),
                    HasSubstr("use 8 or 12")));
  EXPECT_THAT(broken("model.heads = 5"),
              HasSubstr("c.toml:2: model.width 128 cannot be shared equally by 5 heads"));
  EXPECT_EQ(key_to_blame(config_of("model.heads = 2", {"model.width=33"}), {"model.heads", "model.width"}),
            "model.width");
  EXPECT_THAT(broken("resources = {gpus_per_node = 4, ranks_per_node = 8}"),
              HasSubstr("8 ranks on a node cannot each have one of its 4 GPUs"));
  EXPECT_THAT(broken("resources = {memory = '1G', memory_per_gpu = '1G'}"), HasSubstr("both set"));
  EXPECT_THAT(broken("run.name = '../up'"), HasSubstr("cannot name a folder"));
  EXPECT_THAT(broken("env.'A B' = 1"), HasSubstr("cannot name a variable"));
  EXPECT_THAT(error_of([] { check_rules(config_of(""), 1); }), HasSubstr("c.toml: data.path is not set"));
}

TEST(Config, AResumeCannotReshapeTheModel) {
  check_resumable(config_of(""), config_of("", {"train.steps=9", "model.dropout=0.1"}));
  EXPECT_THAT(error_of([] { check_resumable(config_of(""), config_of("", {"model.layers=9"})); }),
              HasSubstr("model.layers is 4 in this run, and cannot change"));
}

TEST(Config, AFrozenConfigLoadsToTheSameValues) {
  const Config config = config_of(R"(
    run = {root = '/a $$b/"é"', command = ["x", "\t\u007f'\\"]}
    [params]
    nested.deep = {a = 1.0, "b c" = [{x = inf}, [], "s"]}
    date = 2026-01-01
  )");
  EXPECT_EQ(to_toml(config_of(to_toml(config))), to_toml(config));
  EXPECT_EQ(values_of(config_of(to_toml(config))), values_of(config));
  EXPECT_EQ(values_of(config_of(to_toml(config_of("")))), values_of(config_of("")));
}

TEST(Config, AnyTextParsesOrIsRefused) {
  check_property([] {
    const auto piece = rc::gen::element<std::string>("[", "]", "{", "}", "=", ".", ",", "\"", "'", "\"\"\"",
                                                     "\n", " ", "a", "1", "-", ":", "\\", "#", "\xc3", "é",
                                                     "2026-01-01", "T", "0x", "e", "_", "a=");
    const std::string text = join(*rc::gen::resize(12, rc::gen::container<Strings>(piece)), "");
    const std::string problem = error_of([&] { parse_toml(text, "f", "/"); });
    RC_ASSERT(problem.starts_with("f:") || problem == "(nothing was thrown)");
  });
}

TEST(Config, EveryExampleLoads) {
  const fs::path dir = fs::path(SOURCE_DIR) / "configs";
  ASSERT_GE(list_dir(dir).size(), 3);
  for (const std::string& name : list_dir(dir)) {
    if (is_dir(dir / name)) continue;  // the clusters have tests of their own
    const Config config = load(dir / name, {}, {});
    EXPECT_NO_THROW(check_rules(config, config.integer("resources.nodes") * config.ranks_per_node())) << name;
  }
}

TEST(Config, TheReferenceIsCurrent) {
  EXPECT_TRUE(read_file(fs::path(SOURCE_DIR) / "docs/config.md").ends_with(key_reference()))
      << "run `make docs`";
}

}  // namespace
}  // namespace run::config
