// Whatever happens to a commit, the next attempt resumes from the newest acknowledged checkpoint or a newer
// one.

#include <fstream>

#include "checkpoint/verify.hpp"
#include "checkpoint_support.hpp"
#include "faulty_disk.hpp"
#include "property.hpp"

namespace run::checkpoint {
namespace {

using Kind = FaultyDisk::Kind;

// A run, and what its ranks have been told. Each save has a serial number as its weights.
class Model {
 public:
  explicit Model(size_t keep) : run_({keep, Monitor{"val_loss"}}) {}

  size_t open_saves() const { return open_.size(); }

  void begin_save(int64_t step, bool may_be_writing) {
    const std::string weights = std::to_string(++serial_);
    Save save = run_.stage(step, weights);
    const fs::path staging = staging_dir(run_.attempt, save.id);
    create_dir(staging / "shards");
    replace_file(staging / "shards/0", weights);
    fs::create_symlink(staging / "weights", staging / "link");
    save.may_be_writing = may_be_writing;
    open_.emplace_back(save, weights);
  }

  // These return false if the operation threw, which ends an attempt.
  bool commit(size_t index, bool is_written_late = false) {
    const auto [save, weights] = open_.at(index);
    open_.erase(open_.begin() + static_cast<ptrdiff_t>(index));
    allowed_.insert(weights);
    if (!survives([&] { run_.committer->commit(save); })) return false;
    if (is_written_late && save.may_be_writing) {
      // The stream does not go through the faulty disk.
      std::ofstream(staging_dir(run_.attempt, save.id) / "shards/1") << "late";
      allowed_.erase(weights);
      late_.insert(weights);
    } else {
      allowed_ = {weights};
    }
    return true;
  }
  bool log(int64_t step, int value) {
    return survives([&] {
      run_.committer->note_loss(step, value % 3 != 0);
      run_.committer->note_monitored(step, value);
    });
  }
  bool close() {
    return survives([&] { run_.committer->close(/*exited_cleanly=*/true); });
  }
  void restart() {
    open_.clear();
    run_.restart();
  }
  bool ask_for_checkpoint() {
    return survives([&] { run_.committer->resume_point(); });
  }

  // Restarts the run. Returns what is wrong with its checkpoints; empty if nothing is.
  std::string check() {
    open_.clear();
    const std::string weights = run_.resume();
    if (!allowed_.contains(weights)) return "it resumed from '" + weights + "'";
    allowed_ = {weights};
    for (const Checkpoint& one : list_checkpoints(run_.folder.checkpoints())) {
      if (late_.contains(read_file(one.dir / "weights"))) continue;
      if (const auto damage = find_damage(one.dir)) return one.dir.string() + ": " + *damage;
      if (read_file(one.dir / "link") != read_file(one.dir / "shards/0")) return "two saves are mixed";
    }
    return "";
  }

 private:
  static bool survives(const std::function<void()>& operation) {
    try {
      operation();
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  TestRun run_;
  int serial_ = 0;
  std::set<std::string> late_;  // which no resume may take
  std::vector<std::pair<Save, std::string>> open_;
  std::set<std::string> allowed_{""};  // the last acknowledged save, and those that may have followed it
};

// The module warns of every fault, which would bury the result.
class CheckpointFaults : public testing::Test {
 protected:
  void SetUp() override { testing::internal::CaptureStderr(); }
  void TearDown() override {
    const std::string said = testing::internal::GetCapturedStderr();
    if (HasFailure()) std::cerr << last_lines(said, 60) << "\n";
  }
};

TEST_F(CheckpointFaults, ACommitMayFailAtEachOfItsOperations) {
  for (const Kind kind : {Kind::kCrash, Kind::kError}) {
    for (const int64_t step : {1, 2}) {  // the first replaces the only checkpoint, and the second prunes it
      int operations = 0;
      for (bool has_struck = true; has_struck; ++operations) {
        Model model(1);
        model.begin_save(1, false);
        ASSERT_TRUE(model.commit(0));
        model.begin_save(step, false);
        {
          const FaultyDisk disk(kind, operations);
          model.commit(0);
          has_struck = disk.has_struck();
        }
        ASSERT_EQ(model.check(), "") << "after " << operations << " operations";
      }
      EXPECT_GT(operations, 50);
    }
  }
}

// Returns whether the attempt goes on.
bool act_at_random(Model& model) {
  const auto below = [](int limit) { return *rc::gen::resize(100, rc::gen::inRange(0, limit)); };
  const int action = below(10);
  if (action < 4 || (action < 8 && model.open_saves() == 0)) {
    model.begin_save(below(4), below(3) == 0);
    return true;
  }
  if (action == 9) model.restart();
  const Kind kind = below(2) == 0 ? Kind::kCrash : Kind::kError;
  const FaultyDisk disk(kind, below(3) == 0 ? below(150) : INT32_MAX);
  bool goes_on = false;
  if (action < 8)
    goes_on = model.commit(static_cast<size_t>(below(static_cast<int>(model.open_saves()))), below(2) == 0);
  if (action == 8) goes_on = below(4) > 0 ? model.log(below(4), below(100)) : (model.close(), false);
  if (action == 9) goes_on = model.ask_for_checkpoint();
  return goes_on && !(kind == Kind::kCrash && disk.has_struck());
}

TEST_F(CheckpointFaults, RandomSavesOverlapsCrashesAndErrorsLoseNothing) {
  check_property([] {
    Model model(*rc::gen::element<size_t>(1, 2, 3));
    for (int left = *rc::gen::inRange(1, 25); left > 0; --left) {
      if (!act_at_random(model)) RC_ASSERT(model.check() == "");
    }
    RC_ASSERT(model.check() == "");
  });
}

}  // namespace
}  // namespace run::checkpoint
