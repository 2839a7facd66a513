#include <unistd.h>

#include "base/loop.hpp"
#include "base/process.hpp"
#include "base/process_tree.hpp"
#include "base/socket.hpp"
#include "base/units.hpp"
#include "property.hpp"
#include "support.hpp"

namespace run {
namespace {

using namespace std::chrono_literals;

TEST(Units, ReadsDurations) {
  const std::vector<std::pair<const char*, Duration>> cases{{"4h", 4h},
                                                            {"90m", 90min},
                                                            {"1d12h", 36h},
                                                            {"1.5h", 90min},
                                                            {"250ms", 250ms},
                                                            {"1h 30min", 90min},
                                                            {"04:00:00", 4h},
                                                            {"1-12", 36h},
                                                            {"1-12:30", 36h + 30min},
                                                            {"1-12:00:05", 36h + 5s},
                                                            {" 2H ", 2h},
                                                            {"100:00:00", 100h}};
  for (const auto& [text, duration] : cases) EXPECT_EQ(parse_duration(text), duration) << text;
}

TEST(Units, RefusesAmbiguousAndBrokenDurations) {
  for (const char* text : {"", "30", "1:30", "h", "-1h", "1m1h", "1h1h", "1x", "1-", "1:2:3:4", "1e9d",
                           "99999999999d", "1..5h"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(Units, DurationsSurviveFormatting) {
  check_property(
      [](uint32_t ms) { RC_ASSERT(parse_duration(format_duration(Duration(ms))) == Duration(ms)); });
}

TEST(Units, ReadsSizes) {
  for (const char* text : {"64G", "64g", "64GB", "64 GiB", "65536M", "0.0625T"})
    EXPECT_EQ(parse_size(text), int64_t{64} << 30) << text;
  EXPECT_EQ(parse_size("0"), 0);
  for (const char* text : {"", "64", "G", "-1G", "64X", "64GG", "99999999P"})
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
}

TEST(Units, ReadsTimesAsSlurmDoes) {
  EXPECT_EQ(parse_slurm_time("90"), 90min);
  EXPECT_EQ(parse_slurm_time("1:30"), 90s);
  EXPECT_EQ(parse_slurm_time("2-1"), 49h);
  EXPECT_EQ(parse_slurm_time("infinite"), std::nullopt);
}

TEST(Text, TellsUtf8FromOtherBytes) {
  for (const char* text : {"", "é", "\ufffd", "\U0001f600"}) EXPECT_TRUE(is_utf8(text)) << text;
  for (const char* text : {"\xe9", "a\xc3", "\xc0\x80", "\xed\xa0\x80", "\x80"}) EXPECT_FALSE(is_utf8(text));
}

TEST(Text, CountsASwapAsOneEdit) {
  EXPECT_EQ(edit_distance("nodes", "ndoes"), 1);
  EXPECT_EQ(edit_distance("kitten", "sitting"), 3);
  EXPECT_EQ(edit_distance("", "abc"), 3);
}

TEST(Text, QuotedWordsComeBackFromBash) {
  for (const std::string word :
       {"", "plain", "a b", "it's", "$HOME `id` \"x\" \\ * ~ #", "line\nbreak", "é"}) {
    EXPECT_EQ(capture({"bash", "-c", "printf %s " + shell_quote(word)}, current_env(), 60s).out, word);
  }
}

TEST(Files, OnlyTheFirstCreateWins) {
  const TempDir dir;
  EXPECT_TRUE(create_file(dir.path() / "f", "first"));
  EXPECT_FALSE(create_file(dir.path() / "f", "second"));
  EXPECT_EQ(read_file(dir.path() / "f"), "first");
  EXPECT_THAT(list_dir(dir.path()), ElementsAre("f"));
}

TEST(Process, CapturesBothStreamsAndTheStatus) {
  const Output output = capture({"sh", "-c", "echo out; echo err >&2; exit 3"}, current_env(), 60s);
  EXPECT_EQ(output.out, "out\n");
  EXPECT_EQ(output.err, "err\n");
  EXPECT_EQ(output.exit.describe(), "exited with status 3");
}

TEST(Process, KillsACommandAtItsTimeout) {
  const Output output = capture({"sleep", "1000"}, current_env(), 20ms);
  EXPECT_TRUE(output.timed_out);
  EXPECT_EQ(output.exit.describe(), "was killed by SIGKILL");
}

TEST(Process, SaysWhyItCannotStart) {
  EXPECT_THAT(error_of<Error>([] { spawn({.argv = {"no-such-program"}}); }),
              HasSubstr("cannot start no-such-program"));
  EXPECT_THAT(error_of<Error>([] { spawn({.argv = {"true"}, .cwd = "/no/such"}); }),
              HasSubstr("cannot enter /no/such"));
}

TEST(Process, OnlyALivingProcessHasAStamp) {
  const Output child = capture({"sh", "-c", "echo $$"}, current_env(), 60s);
  EXPECT_NE(process_stamp(getpid()), "");
  EXPECT_EQ(process_stamp(std::stoi(child.out)), "");
}

TEST(Loop, FiresTimersInOrderAndNotThoseDropped) {
  Loop loop;
  std::string fired;
  const Loop::Handle last = loop.after(3ms, [&] { fired += 'c'; });
  Loop::Handle dropped = loop.after(4ms, [&] { fired += 'x'; });
  const Loop::Handle end = loop.after(5ms, [&] { fired += 'd'; });
  const Loop::Handle first = loop.after(-1s, [&] {
    fired += 'a';
    dropped.reset();
  });
  loop.run_until([&] { return fired.ends_with('d'); });
  EXPECT_EQ(fired, "acd");
}

TEST(Loop, LingersSoThatEventsShareATurn) {
  Loop loop;
  int fired = 0;
  int turns = -1;
  const auto run_until = [&](int count) {
    loop.run_until([&] {
      ++turns;
      return fired >= count;
    });
  };
  const Loop::Handle first = loop.after(1ms, [&] { ++fired; });
  const Loop::Handle second = loop.after(20ms, [&] { ++fired; });
  loop.linger(20ms);
  run_until(2);
  EXPECT_EQ(turns, 1);

  const Loop::Handle third = loop.after(0ms, [&] { ++fired; });
  loop.linger(1h);
  loop.linger(0ms);
  run_until(3);
  EXPECT_EQ(fired, 3);
}

TEST(Socket, ATakenPortAndAHeldLockAreRefused) {
  const Address loopback = resolve("127.0.0.1").front();
  const Fd first = try_listen(0, loopback);
  EXPECT_FALSE(try_listen(address_of(first).port(), loopback));
  const std::string name = random_hex(8);
  Fd lock = try_host_lock(name);
  EXPECT_FALSE(try_host_lock(name));
  lock.reset();
  EXPECT_TRUE(try_host_lock(name));
}

}  // namespace
}  // namespace run
