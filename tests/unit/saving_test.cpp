// Sharing out the reading of a checkpoint, and choosing when to save.

#include <fcntl.h>

#include "checkpoint/auto_interval.hpp"
#include "coordinator/hash_shares.hpp"
#include "store/hash.hpp"
#include "supervisor/stop_reason.hpp"
#include "support.hpp"

namespace run::saving_test {
namespace {

using namespace std::chrono_literals;
using coordinator::HashShares;

constexpr uint64_t kGiB = uint64_t{1} << 30;

// Answers as a worker would, with each file's name for its hash.
protocol::FileHashes answer_to(const protocol::HashFiles& request) {
  protocol::FileHashes answer{.batch = request.batch};
  for (const protocol::FileToHash& file : request.files) answer.files.push_back({file.size, file.name});
  return answer;
}

std::map<coordinator::ConnectionId, Strings> names_by_worker(const std::vector<HashShares::Share>& shares) {
  std::map<coordinator::ConnectionId, Strings> names;
  for (const auto& [worker, request] : shares) {
    for (const protocol::FileToHash& file : request.files) names[worker].push_back(file.name);
  }
  return names;
}

TEST(HashShares, AFileGoesToItsWriterAndOthersToTheIdle) {
  HashShares shares;
  shares.note_writer(2, {"a"});
  shares.note_writer(0, {"b"});
  shares.note_writer(9, {"c"});  // a worker that has been lost since
  const auto names =
      names_by_worker(shares.share_out({.files = {{"a", kGiB}, {"b", kGiB}, {"c", kGiB}}}, {0, 1, 2}));
  EXPECT_EQ(names, (std::map<coordinator::ConnectionId, Strings>{{0, {"b"}}, {1, {"c"}}, {2, {"a"}}}));
}

TEST(HashShares, ASmallCheckpointTakesOneMessage) {
  EXPECT_EQ(HashShares().share_out({.files = {{"a", 100}, {"b", 100}}}, {0, 1, 2}).size(), 1);
}

TEST(HashShares, ManyFilesComeBackInOrderInMessagesThatFitAFrame) {
  protocol::HashFiles request;
  for (int i = 0; i < 20'000; ++i) request.files.push_back({std::string(200, 'x') + std::to_string(i), 1});
  HashShares shares;
  const auto sent = shares.share_out(request, {0, 1, 2, 3});
  for (const auto& [worker, names] : names_by_worker(sent))
    EXPECT_NEAR(static_cast<double>(names.size()), 5000, 200);
  for (const auto& [worker, batch] : sent | std::views::reverse) {
    EXPECT_LT(protocol::encode(batch).size(), size_t{1} << 20);
    EXPECT_FALSE(shares.take_result());
    shares.add(answer_to(batch));
  }
  EXPECT_TRUE(std::ranges::equal(shares.take_result().value_or(protocol::FileHashes{}).files, request.files,
                                 {}, &protocol::FileHash::hash, &protocol::FileToHash::name));
}

TEST(HashShares, ALostWorkerLeavesItsFilesWithoutAHash) {
  HashShares shares;
  const auto sent = shares.share_out({.files = {{"a", kGiB}, {"b", kGiB}}}, {0, 1});
  shares.add(answer_to(sent.at(0).second));
  shares.drop(1);
  const auto files = shares.take_result().value_or(protocol::FileHashes{}).files;
  EXPECT_EQ(files.at(0).hash, "a");
  EXPECT_EQ(files.at(1).hash, "");
}

TEST(Hashing, GivesThePartsAndTheWholeInOnePass) {
  const TempDir dir;
  std::string bytes;
  for (int i = 0; i < 200'000; ++i) bytes += std::to_string(i);
  replace_file(dir.path() / "f", bytes);
  const auto found = store::hash_with_parts(open_file(dir.path() / "f", O_RDONLY),
                                            {300'000, bytes.size(), bytes.size() + 1}, [] {});
  EXPECT_EQ(found.whole, (store::Digest{bytes.size(), store::hash_bytes(bytes)}));
  EXPECT_THAT(found.parts, ElementsAre(store::hash_bytes(bytes.substr(0, 300'000)),
                                       store::hash_bytes(bytes.substr(300'000))));
}

TEST(AutoInterval, FollowsYoungAndDalyAboveTheFloorOfItsCost) {
  checkpoint::AutoInterval rule;
  EXPECT_EQ(rule.interval({}), 30s);
  rule.add({2s, 2s});
  EXPECT_EQ(rule.interval({}), 250s);                 // saving takes 0.8 %
  EXPECT_EQ(rule.interval(250'000s - 10min), 1000s);  // sqrt(2 * 2 * 250,000)
  rule.add({20min, 20min});
  EXPECT_EQ(rule.interval({}), 250s);
}

TEST(AutoInterval, ShrinksWithTheFaultsButNotWithTheStops) {
  const auto after_three = [](bool are_faults) {
    store::History history;
    for (int i = 0; i < 3; ++i) {
      store::Attempt& attempt = history.attempts.emplace_back();
      std::tie(attempt.began, attempt.last_time) = std::pair(true, 19'800);
      attempt.save_seconds = {.total = 1, .pause = 0.75};
      (are_faults ? attempt.fault : attempt.stop) =
          Fault{.cause = are_faults ? cause::kExit : cause::kPreempted};
    }
    return checkpoint::AutoInterval(history).interval({});
  };
  EXPECT_EQ(after_three(false), 300s);  // sqrt(2 * 0.75 * 60,000)
  EXPECT_EQ(after_three(true), 150s);
}

TEST(StopMargin, GrowsToFitTheSaves) {
  EXPECT_EQ(supervisor::margin_for(4h, 2min, 10s), 2min);
  EXPECT_EQ(supervisor::margin_for(4h, 2min, 5min), 15min);
  EXPECT_EQ(supervisor::margin_for(20min, 2min, 5min), 10min);
}

}  // namespace
}  // namespace run::saving_test
