#include "base/file_tree.hpp"
#include "checkpoint/cut_short.hpp"
#include "checkpoint/own_files.hpp"
#include "checkpoint/progress.hpp"
#include "checkpoint/prune.hpp"
#include "checkpoint/roll_back.hpp"
#include "checkpoint/verify.hpp"
#include "checkpoint_support.hpp"
#include "diagnose/log_patterns.hpp"

namespace run::checkpoint {
namespace {

using testing::Contains;
using testing::IsEmpty;

Fault load_error() {
  return diagnose::explain({.cause = cause::kExit, .detail = "rank 0 exited with status 1"}, "EOFError");
}

TEST(Commit, OnlyTheNewestStayAndNoStagingFolderOutlastsTheAttempt) {
  TestRun run;
  run.stage(99);
  for (const int step : {10, 20, 30}) run.save(step);
  run.committer->close(true);
  EXPECT_THAT(list_dir(run.folder.checkpoints()), ElementsAre("last", "step-00000020", "step-00000030"));
  EXPECT_EQ(read_file(run.folder.checkpoints() / "last/weights"), "30");
}

TEST(Commit, AStagedSaveIsNotResumedFrom) {
  TestRun run;
  EXPECT_EQ(run.resume(), "");
  EXPECT_FALSE(run.last_attempt().started_over);
  run.save(10);
  run.stage(20);
  EXPECT_EQ(run.resume(), "10");
}

TEST(Commit, AStepThatComesAgainAfterMoreTrainingKeepsItsPredecessor) {
  TestRun run;
  for (const char* epoch : {"a", "b", "c"}) run.save(100, epoch);
  EXPECT_THAT(run.steps(), ElementsAre(100, 100));
  fs::remove(run.dir(100) / "weights");
  EXPECT_EQ(run.resume(), "b");
}

TEST(Commit, AnAttemptThatHasLostItsRunCannotCommit) {
  TestRun run;
  run.save(10);
  const Save late = run.stage(20);
  store::write_info(run.folder, store::RunInfo::now("another", {}));
  EXPECT_THAT(error_of<Error>([&] { run.committer->commit(late); }), HasSubstr("moved or deleted"));

  TestRun superseded;
  store::AttemptLog::claim(superseded.folder, store::read_history(superseded.folder), {});
  EXPECT_THAT(error_of<Error>([&] { superseded.save(10); }), HasSubstr("a later attempt"));
}

TEST(Commit, ALateWriterCostsNoEarlierCheckpoint) {
  TestRun run({1});
  run.save(10);
  for (const int step : {20, 30, 40, 50}) {
    Save save = run.stage(step);
    save.may_be_writing = true;
    run.committer->commit(save);
    replace_file(staging_dir(run.attempt, save.id) / "shard", "late");
  }
  EXPECT_EQ(run.resume(), "10");
}

TEST(Verify, EveryKindOfDamageIsFoundAndTheDamagedOneIsKept) {
  TestRun run;
  run.save(10);
  run.save(20);
  const fs::path dir = run.dir(20);
  replace_file(dir / "weights", "21");
  EXPECT_EQ(find_damage(dir), "weights has the wrong hash");
  replace_file(dir / "weights", "2");
  EXPECT_EQ(find_damage(dir), "weights has the wrong size");
  fs::remove(dir / "weights");
  EXPECT_EQ(find_damage(dir), "weights is missing");
  replace_file(dir / "manifest.json", "{");
  EXPECT_EQ(find_damage(dir), "its manifest is not valid");
  EXPECT_EQ(run.resume(), "10");
  run.save(20);
  EXPECT_EQ(run.resume(), "20");
  EXPECT_THAT(list_dir(run.folder.checkpoints()), Contains(HasSubstr("step-00000020.damaged")));
}

TEST(Verify, StorageThatIsAwayIsNeitherDamageNorAFreshStart) {
  TestRun run;
  const fs::path base = run.root.write("base.bin", "");
  fs::resize_file(base, uintmax_t{65} << 20);
  const Save save = run.stage(10);
  create_link(base, staging_dir(run.attempt, save.id) / "base");
  run.committer->commit(save);
  rename_path(base, run.root.path() / "away");
  EXPECT_THAT(error_of<Error>([&] { run.resume(); }), HasSubstr("which is not there"));
  rename_path(run.root.path() / "away", base);
  EXPECT_EQ(run.resume(), "10");
  rename_path(run.folder.checkpoints(), run.root.path() / "away");
  create_link("unmounted", run.folder.checkpoints());
  EXPECT_THAT(error_of<Error>([&] { run.resume(); }), HasSubstr("is not there"));
}

TEST(Verify, ALaterFormatIsNotTakenForDamage) {
  TestRun run;
  run.save(10);
  replace_file(run.dir(10) / "manifest.json", R"({"format": 2})");
  EXPECT_THAT(error_of<Error>([&] { run.resume(); }), HasSubstr("a later version"));
}

TEST(Catalog, ManifestsWithoutASequenceGoByTheLinkAndComeBeforeNewCommits) {
  TestRun run({3});
  for (const auto& [step, time] : {std::pair(90, 5), {10, 3}}) {
    run.root.write(
        "run_1/checkpoints/" + name_of_step(step) + "/manifest.json",
        to_line({{"format", 1}, {"step", step}, {"attempt", 0}, {"time", time}, {"files", Json::object()}}));
  }
  create_link(name_of_step(10), run.folder.checkpoints() / "last");
  EXPECT_THAT(run.steps(), ElementsAre(10, 90));
  run.save(5);
  EXPECT_EQ(run.steps().front(), 5);
}

TEST(Resume, ACheckpointThatHasLoadedIsNotBlamedAndTheLastResortIsTheNewest) {
  TestRun run;
  run.save(10);
  run.save(20);
  for (const char* expected : {"20", "10", "20"}) {
    EXPECT_EQ(run.resume(), expected);
    run.log->add(store::event::fault(load_error()));
  }
  EXPECT_EQ(run.resume(), "20");
  run.save(30);
  EXPECT_EQ(run.resume(), "30");
  run.log->add(store::event::progress(31, 35, 0));
  EXPECT_EQ(run.resume(), "30");
  run.log->add(store::event::fault(load_error()));
  EXPECT_EQ(run.resume(), "30");
}

TEST(Resume, AFailureWithAKnownCauseIsNotBlamedOnTheCheckpoint) {
  for (const char* said :
       {"ModuleNotFoundError: No module named 'x'", "OutOfMemoryError: CUDA out of memory"})
    EXPECT_FALSE(may_have_failed_to_load({.fault = diagnose::explain({.cause = cause::kExit}, said)}))
        << said;
  EXPECT_TRUE(may_have_failed_to_load({.fault = load_error()}));
}

TEST(Progress, ACheckpointIsAheadOnlyAfterTrainingThatMakesUpForAFallBack) {
  TestRun run({3});
  run.save(90);
  run.save(100);
  run.resume();
  Save again = run.stage(100, "saved on the way out");
  again.steps_made = 0;
  run.committer->commit(again);
  EXPECT_FALSE(run.last_attempt().advanced);

  run.resume();
  run.log->add(store::event::fault(load_error()));
  EXPECT_EQ(run.resume(), "90");
  run.save(100);
  EXPECT_FALSE(run.last_attempt().advanced);
  for (const int step : {10, 20}) run.save(step);
  EXPECT_TRUE(run.last_attempt().advanced);
}

TEST(Progress, TheSameStepAgainCountsOnlyAfterAnEpochAndNotForEver) {
  store::Attempt again{.progress = {20},
                       .resumed_step = 20,
                       .advanced = true,
                       .first_step = 20,
                       .saved_step = 20,
                       .fault = load_error()};
  EXPECT_FALSE(made_progress(std::vector(2, again), {20}));
  again.first_step = 1;
  EXPECT_TRUE(made_progress(std::vector(2, again), {20}));
  EXPECT_FALSE(made_progress(std::vector(12, again), {20}));
}

TEST(Progress, TrainingAgainWhatWasPrunedAfterTheBestIsNone) {
  TestRun run({1});
  add_label(create_staging_dir(run.attempt, {5, 1}), "best");
  for (const int step : {5, 10, 15, 20}) run.save(step);
  run.resume();
  run.log->add(store::event::fault(load_error()));
  EXPECT_EQ(run.resume(), "5");
  for (const int step : {10, 15, 20}) run.save(step);
  EXPECT_FALSE(run.last_attempt().advanced);
}

TEST(Prune, KeepsTheNewestWithEachLabelAndTheFirstBeforeANan) {
  EXPECT_THAT(choose_to_prune({{}, {"best"}, {}, {"best"}, {"a"}}, 1), ElementsAre(2, 3));
  EXPECT_THAT(choose_to_prune({{}, {kBeforeNan}, {kBeforeNan}, {kBeforeNan}, {}}, 1), ElementsAre(2, 4));
  for (const char* bad : {"last", "", "a/b", "step-1", "12", ".."}) EXPECT_FALSE(is_label(bad)) << bad;
}

TEST(Prune, ASaveThatBeganBeforeTheNanIsTheLastGoodOne) {
  TestRun run({1});
  Save slow = run.stage(20);
  slow.loss_was_finite = true;
  run.committer->note_loss(25, false);
  run.committer->commit(slow);
  run.save(30);
  run.resume();
  run.save(40);
  run.committer->note_loss(41, false);
  run.save(50);
  EXPECT_THAT(run.steps(), ElementsAre(50, 20));
  EXPECT_EQ(run.last_attempt().diverged_step, 25);
}

TEST(Best, ACheckpointIsJudgedByItsOwnStepOrElseByTheLastValueBefore) {
  TestRun run({1, Monitor{"acc", true}});
  const auto best = [&] { return read_file(run.folder.checkpoints() / "best/weights"); };
  run.committer->note_monitored(10, 0.5);
  run.save(10);
  run.committer->note_monitored(15, 0.9);
  run.save(20);
  run.committer->note_monitored(20, 0.4);
  EXPECT_EQ(best(), "10");
  run.committer->note_monitored(25, 0.6);
  run.save(30);
  run.save(40);
  EXPECT_EQ(best(), "30");
  run.resume();
  run.committer->note_monitored(30, 0.55);
  run.save(30, "next epoch");
  EXPECT_EQ(best(), "30");
}

TEST(RollBack, KeepsAllAndIsUndoneUnlessKept) {
  TestRun run;
  run.save(10);
  run.save(20);
  {
    store::Revision undone(1);
    roll_back(run.folder, find_checkpoint(run.folder, "10"), undone);
    EXPECT_THAT(run.steps(), ElementsAre(10));
  }
  EXPECT_THAT(run.steps(), ElementsAre(20, 10));
  store::Revision revision(1);
  const fs::path kept = roll_back(run.folder, find_checkpoint(run.folder, "step-00000010"), revision);
  revision.keep();
  EXPECT_EQ(run.resume(), "10");
  for (const int64_t step : {11, 12, 13}) run.save(step);
  EXPECT_EQ(find_damage(kept / "step-00000010"), std::nullopt);
  EXPECT_EQ(find_checkpoint(run.folder, "20"), kept / "step-00000020");
  EXPECT_THAT(error_of([&] { find_checkpoint(run.folder, "15"); }),
              HasSubstr("checkpoints/ has steps 12, 13; checkpoints.before-1/ has steps 10, 20"));
}

TEST(RollBack, ACrashBetweenItsRenamesDoesNotStartTheRunOver) {
  TestRun run;
  run.save(10);
  create_dir(run.folder.dir / ".rewind");
  rename_path(run.folder.checkpoints(), run.folder.dir / ".rewind/checkpoints");
  EXPECT_EQ(run.resume(), "10");
}

Strings paths_matching(const TestRun& run, const std::string& pattern) {
  Strings paths;
  for (const store::CheckpointFile& file : Pattern(run.folder, pattern).matches()) paths.push_back(file.path);
  return paths;
}

TEST(Pattern, MatchesTheProgramsFilesWhereverTheyAreButNeverOurs) {
  const TestRun run;
  for (const char* name : {"logs/rank-0.log", "logs/v0/a.pt", "code/given.pt", "checkpoints/b.pt", "c.pt",
                           "bin/run", "config.before-1.toml", "set-aside/attempt-1/c.pt"})
    run.root.write("run_1/" + std::string(name), "x");
  EXPECT_THAT(paths_matching(run, "*"), ElementsAre("c.pt", "checkpoints"));
  EXPECT_THAT(paths_matching(run, "*/"), ElementsAre("checkpoints"));
  EXPECT_THAT(paths_matching(run, "*/*"), ElementsAre("checkpoints/b.pt", "logs/v0"));
  EXPECT_THAT(paths_matching(run, "*/*/*.pt"), ElementsAre("logs/v0/a.pt"));
  EXPECT_THAT(paths_matching(run, "code/*.pt"), ElementsAre("code/given.pt"));
  EXPECT_THAT(paths_matching(run, "missing/*"), IsEmpty());
}

TEST(Pattern, CoversPartsAndDraftsAlsoBehindALink) {
  const TestRun run;
  create_dir(run.root.path() / "scratch");
  create_link(run.root.path() / "scratch", run.folder.dir / "ckpt");
  const Pattern pattern(run.folder, "ckpt/step-*.pt");
  const auto covers = [&](const char* text, const fs::path& file) {
    const Pattern one(run.folder, text);
    return one.covers(one.places(), file);
  };
  EXPECT_TRUE(covers("*/last.pt", run.root.path() / "scratch/last.pt"));
  for (const char* name : {"step-1.pt", "step-1.pt.tmp", "step-1.pt/shard"})
    EXPECT_TRUE(covers("ckpt/step-*.pt", run.root.path() / "scratch" / name)) << name;
  EXPECT_FALSE(covers("ckpt/step-*.pt", run.root.path() / "scratch/train.log"));
  EXPECT_TRUE(covers("*", run.folder.dir / "model.pt"));
  EXPECT_FALSE(covers("*", run.folder.rank_log(0)));
  fs::remove(run.root.path() / "scratch");
  EXPECT_THAT(error_of<Error>([&] { pattern.matches(); }), HasSubstr("not there"));
}

TEST(OwnFiles, WhatWasWrittenSinceTheLastAttemptIsNewerWhateverItsTime) {
  using Files = std::vector<store::CheckpointFile>;
  const Files before{{"b", 900}, {"a", 950}};
  EXPECT_EQ(in_order_written({{"a", 950}, {"c9", 100}, {"b", 900}, {"c10", 100}, {"d", 101}}, before),
            (Files{{"d", 101}, {"c10", 100}, {"c9", 100}, {"b", 900}, {"a", 950}}));
}

TEST(OwnFiles, AFolderNamedLikeTheTrainersNeedNotBeOne) {
  const TempDir dir;
  dir.write("checkpoint-5/optimizer.bin", "x");
  dir.write("checkpoint-5/training_args.bin", "x");
  const std::vector older{dir.write("checkpoint-4/optimizer.bin", "x").parent_path()};
  EXPECT_EQ(find_cut_short(dir.path() / "checkpoint-5", {}), std::nullopt);
  EXPECT_EQ(find_cut_short(dir.path() / "checkpoint-5", older), std::nullopt);
  dir.write("checkpoint-4/trainer_state.json", "{}");
  EXPECT_EQ(find_cut_short(dir.path() / "checkpoint-5", older), "it has no trainer_state.json");
}

TEST(OwnFiles, TheOnlyMatchingFolderIsNotGivenUpForOneCutFile) {
  const TempDir dir;
  dir.write("out/epoch_7.pt", "PK\3\4 and no more");
  EXPECT_EQ(find_cut_short(dir.path() / "out", {}), std::nullopt);
  EXPECT_EQ(find_cut_short(dir.path() / "out", std::vector{dir.path() / "older"}), "epoch_7.pt is cut short");
}

}  // namespace
}  // namespace run::checkpoint
