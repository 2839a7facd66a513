#include <fcntl.h>

#include "checkpoint/verify.hpp"
#include "store/events.hpp"
#include "store/find.hpp"
#include "store/run_info.hpp"

#include "store/programs.hpp"
#include "support.hpp"

namespace run::store {
namespace {

RunFolder make_run(const fs::path& root, const std::string& name) {
  NewRun run(root, name);
  write_info(run.folder(), RunInfo::now(name, {}));
  run.keep();
  return run.folder();
}

TEST(RunFolder, TakesTheNumberAfterTheHighest) {
  const TempDir root;
  EXPECT_EQ(make_run(root.path(), "a").label(), "a/run_1");
  create_dir(root.path() / "a/run_9");
  create_dir(root.path() / "a/run_x");
  EXPECT_EQ(make_run(root.path(), "a").label(), "a/run_10");
}

TEST(RunFolder, UnlessKeptLeavesNothing) {
  const TempDir dir;
  keep_program(NewRun(dir.path() / "deep/runs", "a").folder(), "/bin/sh", "p");
  EXPECT_THAT(list_dir(dir.path()), testing::IsEmpty());
}

TEST(RunFolder, SharesEqualProgramsButNotTheirSource) {
  const TempDir dir;
  const auto links_after_adding = [&](const std::string& contents) {
    NewRun run(dir.path(), "a");
    run.keep();
    keep_program(run.folder(), dir.write("source", contents), "p", run.previous());
    EXPECT_EQ(read_file(run.folder().program("p")), contents);
    return fs::hard_link_count(run.folder().program("p"));
  };
  EXPECT_EQ(links_after_adding("one"), 1);
  EXPECT_EQ(links_after_adding("one"), 2);
  EXPECT_EQ(links_after_adding("two"), 1);
}

TEST(RunFolder, DoesNotShareACopyThatWasChangedOrIsOfAnotherProgram) {
  const TempDir dir;
  const auto keep = [&](const fs::path& source) {
    NewRun run(dir.path(), "a");
    run.keep();
    keep_program(run.folder(), source, "p", run.previous());
    EXPECT_EQ(read_file(run.folder().program("p")), read_file(source));
    return run.folder().program("p");
  };
  // These are old enough for their copies to remember them.
  EXPECT_EQ(fs::hard_link_count(keep("/bin/true")), 1);
  EXPECT_EQ(fs::hard_link_count(keep("/bin/true")), 2);
  const fs::path copy = keep("/bin/false");
  EXPECT_EQ(fs::status(copy).permissions() & fs::perms::owner_write, fs::perms::none);
  fs::permissions(copy, fs::perms::owner_all);
  write_all(open_file(copy, O_WRONLY).get(), "changed");
  fs::last_write_time(copy, fs::last_write_time(copy) + std::chrono::seconds(1));
  EXPECT_EQ(fs::hard_link_count(keep("/bin/false")), 1);
}

// These lines are what format 1 stored, and stay as they are.
TEST(RunFolder, Format1Opens) {
  const TempDir dir;
  dir.write("run.json",
            R"({"format":1,"name":"a","created":1.5,"host":"h","cwd":"/w/sub","argv":["run"],"git":null,)"
            R"("versions":{"run":"0.1.0"},"snapshot":{"source":"/w","links":["data/"]},"program":null})");
  dir.write(
      "events/launch-0.jsonl",
      R"({"format":1,"time":1.0,"event":"launched","local":false,"argv":[],"host":"h","pid":1,"stamp":"s"}
{"format":1,"time":2.0,"event":"submitted","job_id":"7","cluster":""}
)");
  dir.write(
      "events/attempt-0.jsonl",
      R"({"format":1,"time":3.0,"event":"started","launch":0,"job_id":"7","cluster":"c","batch":true,"host":"h","pid":1,"stamp":"s"}
{"format":1,"time":4.0,"event":"ended","outcome":"interrupted","detail":"d"}
)");
  dir.write("checkpoints/step-00000005/weights", "");
  dir.write(
      "checkpoints/step-00000005/manifest.json",
      R"({"format":1,"step":5,"attempt":0,"time":3.5,"files":{"weights":{"size":0,"xxh3_128":"99aa06d3014798d86001c324468d497f"}}})");
  const RunFolder folder{dir.path()};
  EXPECT_EQ(read_info(folder).work_dir(folder), dir.path() / "code/sub");
  EXPECT_EQ(read_history(folder).launches.at(0).job_id, "7");
  EXPECT_TRUE(read_history(folder).attempts.at(0).batch);
  EXPECT_EQ(read_history(folder).attempts.at(0).outcome, Outcome::kInterrupted);
  EXPECT_EQ(checkpoint::newest_valid(folder.checkpoints()).value_or(checkpoint::Checkpoint{}).step, 5);
  EXPECT_EQ(read_info(folder).run_id, "5fa631f1435b2bad");
}

TEST(RunFolder, ALaterFormatIsRefused) {
  const TempDir dir;
  dir.write("run.json", R"({"format": 2, "cwd": "/"})");
  EXPECT_THAT(error_of([&] { read_info({dir.path()}); }), HasSubstr("has format 2"));
}

TEST(Find, KnowsEveryWayToNameARun) {
  const TempDir dir;
  const Env env{{"HOME", dir.path()}};
  const fs::path before = fs::current_path();
  fs::current_path(dir.path());  // away from any runs/ of the checkout's
  const RunFolder first = make_run(dir.path() / "root", "find-me");
  const RunFolder second = make_run(dir.path() / "root", "find-me");
  LaunchLog::claim(second, 0, true, {});
  if (auto log = LaunchLog::claim(first, 0, false, {})) log->submitted("987654321", "");
  remember_root(dir.path() / "root", env);
  EXPECT_EQ(find_target(first.dir, {}).dir(), first.dir);
  EXPECT_EQ(find_target("find-me/run_1", env).dir(), first.dir);
  EXPECT_EQ(find_target("find-me", env).dir(), second.dir);
  EXPECT_EQ(find_target("987654321", env).dir(), first.dir);
  EXPECT_EQ(find_target("last", env).dir(), first.dir);
  EXPECT_THROW(find_target("find-me/run_3", env), UsageError);
  make_run(dir.path() / "other", "find-me");
  remember_root(dir.path() / "other", env);
  EXPECT_THAT(error_of([&] { find_target("find-me", env); }), HasSubstr("could be"));
  const RunFolder nearest = make_run(dir.path() / "runs", "other");
  EXPECT_EQ(find_target("last", env).dir(), nearest.dir);
  fs::current_path(before);
}

TEST(Find, MatchesAllRunsOfANameAWildcardOrARoot) {
  const TempDir dir;
  const Env env{{"HOME", dir.path()}};
  const fs::path before = fs::current_path();
  fs::current_path(dir.path());
  make_run(dir.path() / "runs", "gpt-small");
  make_run(dir.path() / "runs", "gpt-small");
  make_run(dir.path() / "runs", "gpt-large");
  make_run(dir.path() / "elsewhere", "resnet");
  const auto labels = [&](const Strings& patterns) {
    Strings found;
    for (const Target& target : find_matching(patterns, env)) found.push_back(target.label());
    std::ranges::sort(found);
    return found;
  };
  EXPECT_EQ(labels({}), (Strings{"gpt-large/run_1", "gpt-small/run_1", "gpt-small/run_2"}));
  EXPECT_EQ(labels({"gpt-*"}), labels({}));
  EXPECT_EQ(labels({"gpt-small"}), (Strings{"gpt-small/run_1", "gpt-small/run_2"}));
  EXPECT_EQ(labels({"gpt-small/run_2", "elsewhere"}), (Strings{"gpt-small/run_2", "resnet/run_1"}));
  EXPECT_THROW(labels({"bert-*"}), UsageError);
  fs::current_path(before);
}

TEST(Events, ReplayToTheFirstFault) {
  const TempDir root;
  const RunFolder folder = make_run(root.path(), "a");
  EXPECT_TRUE(LaunchLog::claim(folder, 0, false, {}));
  EXPECT_FALSE(LaunchLog::claim(folder, 0, false, {}));
  if (auto attempt = AttemptLog::claim(folder, {}, {"7"}))
    attempt->add(event::ended(Outcome::kFailed, "why"));
  EXPECT_FALSE(AttemptLog::claim(folder, {}, {"8"}));
  CoordinatorLog log(folder, 0);
  const Fault first{"exit", 3, "h", "first"};
  log.add(event::fault(first));
  log.add(event::fault({"exit", 0, "h", "second"}));
  const Attempt attempt = read_history(folder).attempts.at(0);
  EXPECT_EQ(attempt.job_id, "7");
  EXPECT_EQ(attempt.outcome, Outcome::kFailed);
  EXPECT_EQ(Json(attempt.fault.value_or(Fault{})), Json(first));
}

TEST(JsonLog, ATornLineCostsOnlyItself) {
  const TempDir dir;
  const fs::path path = dir.write("log", "{\"a\":1}\n{\"a\":");
  JsonLog(path).append({{"a", 3}});
  Json lines;
  for (const std::string& line : split(trim(read_file(path)), '\n')) lines.push_back(parse_json(line));
  EXPECT_EQ(to_line(lines), R"([{"a":1},null,{"a":3}])");
}

}  // namespace
}  // namespace run::store
