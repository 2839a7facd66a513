#include <cmath>

#include "metrics/readers.hpp"
#include "store/json_log.hpp"
#include "support.hpp"
#include "view/chart.hpp"
#include "view/logs.hpp"
#include "view/timeline.hpp"

namespace run::view {
namespace {

TEST(Printable, DropsWhatSteersATerminal) {
  EXPECT_EQ(printable("a\x1b[1;31mred\x1b[0m\tü界\n"), "ared\tü界\n");
  EXPECT_EQ(printable("a\x1b]52;c;eA==\x1b\\b\x1b]0;open\nc\x1b"), "ab\nc");
  EXPECT_EQ(printable("\xc2\x9b|\x9b|\xc0\x9b|\xed\xa0\x80|\r"),
            " |\ufffd|\ufffd\ufffd|\ufffd\ufffd\ufffd| ");
  EXPECT_EQ(log_line("10%\r50%\r\x1b[K\r"), "50%");
}

TEST(Terminal, CountsColumnsAndNotBytes) {
  const Style style{.colour = true};
  EXPECT_EQ(width_of(style.paint("é界", Colour::kRed)), 3);
  EXPECT_EQ(width_of("e\u0301😀→"), 4);
  EXPECT_EQ(clip("界界界", 4), "界~");
  EXPECT_EQ(clip(style.paint("abcdef", Colour::kRed), 3), "\x1b[31mab~\x1b[0m");
  EXPECT_THAT(wrap("one two threefold", 7), ElementsAre("one two", "threefo", "ld"));
}

TEST(Terminal, ANarrowTableLosesItsSpareColumnsFirst) {
  const std::vector<Column> columns{{"NAME"}, {"N", true}, {"EMPTY"}, {"NOTE", false, 1}};
  const std::vector<Strings> rows{{"a-rather-long-name", "5", "", "words"}, {"b", "10", "", ""}};
  EXPECT_THAT(
      render_table(columns, rows, {}),
      ElementsAre("NAME                 N  NOTE", "a-rather-long-name   5  words", "b                   10"));
  EXPECT_THAT(render_table(columns, rows, {.width = 14}),
              ElementsAre("NAME         N", "a-rather-~   5", "b           10"));
}

TEST(Chart, FitsItsRoomWhateverTheValues) {
  for (const double top : {1.0, 2.0, 1e9, -3.0, 1.7e308}) {
    const metrics::Curve curve{"loss", {{0, top}, {5, 1}, {9, 1}}, 0, 9};
    for (const size_t width : {30UL, 200UL}) {
      const Strings lines = render_chart(curve, width, 4, {.unicode = true});
      EXPECT_EQ(lines.size(), 5);
      for (const std::string& line : lines) EXPECT_LE(width_of(line), width);
    }
    EXPECT_TRUE(render_chart(curve, 5, 4, {}).empty());
  }
  EXPECT_THAT(render_chart({"loss", {{0, 2}, {9, 1}}, 0, 9}, 13, 2, {}),
              ElementsAre("2 |'':..", "1 |     '':..", "   step 0   9"));
}

TEST(ParseJson, AgreesWithAnotherParserAndRefusesTornLines) {
  for (const std::string& value :
       split(R"(0|-12|1.5|-1e-7|2E3|1e999|0.30000000000000004|9223372036854775808|)"
             R"(99999999999999999999|null|true|"a,}"|"é"|"\u00e9\"b"|[1,[null]]|{}|)"
             R"({"c":[2]}|nan|-inf|1.|--1||tru|1 |"a)",
             '|')) {
    std::string line = "{\"a\":" + value + ",\"b\":1}";
    const Json expected = Json::parse(line, nullptr, false);
    EXPECT_EQ(to_line(parse_json(line)), expected.is_object() ? to_line(expected) : "null") << line;
    for (size_t length = 0; length < line.size(); ++length)
      EXPECT_TRUE(parse_json(line.substr(0, length)).is_null()) << line;
    std::vector<NumberField> fields;
    ASSERT_EQ(parse_number_fields(line, fields), expected.is_object()) << value;
    if (!expected.is_object()) continue;
    ASSERT_EQ(fields.size(), 2) << value;
    EXPECT_EQ(fields[0].value.has_value(), expected["a"].is_number() || value == "null") << value;
    if (expected["a"].is_number()) {
      EXPECT_EQ(fields[0].value, expected["a"].get<double>());
    }
  }
  EXPECT_TRUE(parse_json(std::string(100'000, '[') + std::string(100'000, ']')).is_null());
  EXPECT_TRUE(parse_json("\"\xff\"").is_null());
}

TEST(JsonLines, ALongHistoryKeepsItsEndsThoughTheLastIsTorn) {
  const TempDir dir;
  std::string lead;
  for (int step = 1; step <= 9; ++step) {
    lead +=
        fmt::format(R"({{"format":1,"time":{0},"event":"progress","first":1,"step":{0}}}{1})", step, '\n');
    lead += fmt::format(R"({{"format":1,"time":{0},"event":"checkpoint","step":{0}}}{1})", step, '\n');
  }
  dir.write("events/attempt-0.jsonl", "");
  dir.write("events/lead-0.jsonl", lead + R"({"format":1,"time":10,"event":"progress","first":1,"step":1)");
  const store::Attempt attempt = store::read_history(store::RunFolder{dir.path()}).attempts.at(0);
  EXPECT_THAT(std::tuple(attempt.first_step_time, attempt.last_step, attempt.saved_step, attempt.last_time),
              testing::FieldsAre(1, 9, 9, 9));
  EXPECT_EQ(store::read_history({dir.path()}, store::Depth::kEverySave).attempts.at(0).saves.size(), 9);
}

TEST(Metrics, LaterLinesHoldAndTornOnesDoNotCount) {
  const TempDir dir;
  dir.write("metrics.jsonl", R"({"step":1,"time":10,"loss":9,"rare":4,"attempt":0}
{"step":2,"time":11,"loss":8,"attempt":0}
{"step":3,"time":12,"loss":7,"att
{"step": 2, "time": 20, "loss": 6, "note": "a\"b", "attempt": 1}
{"step":4,"time":24,"loss":null,"attempt":1}
{"step":5,"time":25,"loss":0.)");
  const store::RunFolder folder{dir.path()};
  const metrics::Curves curves = metrics::read_curves(folder, 100);
  ASSERT_EQ(curves.curves.size(), 2);
  EXPECT_THAT(curves.curves[0].points,
              ElementsAre(testing::FieldsAre(1, 9, 9, 9), testing::FieldsAre(2, 6, 6, 6)));
  EXPECT_EQ(curves.curves[0].not_finite, 1);
  EXPECT_THAT(curves.first_times, ElementsAre(std::pair(0, 10.0), std::pair(1, 20.0)));
  EXPECT_EQ(metrics::steps_per_second(folder), 0.5);
  EXPECT_EQ(to_line(metrics::latest_metrics(folder, {}, 1000)),
            R"({"step":4,"time":24,"loss":null,"rare":4,"attempt":1,"note":"a\"b"})");
}

TEST(Metrics, StepsThatARewindUndidAreGone) {
  const TempDir dir;
  dir.write("metrics.jsonl", R"({"step":10,"val_loss":3,"attempt":0}
{"step":100,"val_loss":1,"attempt":0}
{"step":21,"loss":2,"attempt":1})");
  EXPECT_EQ(metrics::read_curves({dir.path()}, 100).curves.at(1).last_step, 10);
  EXPECT_EQ(metrics::latest_metrics({dir.path()}, {}, 1000).at("val_loss"), 3);
}

TEST(Metrics, ALongFileKeepsItsPeaksAndItsRareValues) {
  const TempDir dir;
  std::string text = "{\"step\":0,\"rare\":4}\n" + std::string(3 << 20, '\0') + "\n";
  for (int step = 1; step <= 20'000; ++step)
    text += fmt::format("{{\"step\":{},\"loss\":{}}}\n", step, step == 7777 ? 99 : 1);
  dir.write("metrics.jsonl", text);
  const store::RunFolder folder{dir.path()};
  const metrics::Curve loss = metrics::read_curves(folder, 100).curves.at(0);
  EXPECT_THAT(loss.points.size(), AllOf(testing::Gt(49), testing::Le(100)));
  EXPECT_EQ(std::ranges::max(loss.points, {}, &metrics::CurvePoint::high).high, 99);
  EXPECT_EQ(metrics::sample_curves(folder, 100).curves.at(0).last_step, 20'000);
  EXPECT_FALSE(metrics::latest_metrics(folder, {"rare"}, 100'000).contains("rare"));
  EXPECT_EQ(to_line(metrics::latest_metrics(folder, {"rare"}, INT64_MAX)),
            R"({"step":20000,"rare":4,"loss":1})");
}

// In job 1; it begins to train 10 s after its start.
store::Attempt timed_attempt(int number, double start, double end, std::optional<int64_t> resumed,
                             std::vector<std::pair<int64_t, double>> saves, int64_t last_step) {
  store::Attempt attempt{.number = number,
                         .time = start,
                         .job_id = "1",
                         .batch = true,
                         .gpus = 2,
                         .uses_client = true,
                         .asked_for_checkpoint = true,
                         .resumed_step = resumed,
                         .last_step = last_step,
                         .saves = std::move(saves),
                         .first_step_time = start + 10,
                         .outcome = store::Outcome::kFailed,
                         .last_time = end};
  if (!attempt.saves.empty()) attempt.saved_step = attempt.saves.back().first;
  return attempt;
}

std::string spans_of(const store::History& history, const TimelineFacts& facts = {}) {
  Strings spans;
  for (const Span& span : timeline_of(history, facts).spans)
    spans.push_back(fmt::format("{} {}-{}", name_of(span.use), span.start, span.end));
  return join(spans, ", ");
}

TEST(Timeline, FollowsARestartAndARequeue) {
  store::History history{
      {{.time = 100}},
      {timed_attempt(0, 150, 300, {}, {{10, 200}, {20, 250}}, 28),
       timed_attempt(1, 305, 400, 20, {{40, 395}}, 40), timed_attempt(2, 500, 600, 40, {}, 60)}};
  history.attempts[0].verdict = {store::Action::kRestart};
  history.attempts[1].verdict = {store::Action::kRequeue};
  history.attempts[2].since = 480;
  history.attempts[2].outcome = store::Outcome::kCompleted;
  EXPECT_EQ(spans_of(history),
            "queued 100-150, overhead 150-160, kept 160-250, lost 250-300, overhead 300-315, kept 315-395, "
            "overhead 395-400, "
            "queued 400-480, overhead 480-510, kept 510-600");
  EXPECT_EQ(timeline_of(history, {}).gpu_seconds, 2 * (250 + 120));

  history.attempts[2].resumed_step = 10;  // as after resume --from
  EXPECT_THAT(spans_of(history), HasSubstr("kept 160-200, lost 200-300, overhead 300-315, lost 315-400"));
}

TEST(Timeline, ReachesToNowOnlyWhileTheRunLives) {
  store::History history{{{.time = 100}}, {timed_attempt(0, 100, 200, {}, {}, 5)}};
  EXPECT_EQ(spans_of(history, {store::State::kFailed, 900}), "overhead 100-110, lost 110-200");
  EXPECT_EQ(spans_of(history, {.state = store::State::kFailed, .newest_file_time = 150}),
            "overhead 100-110, kept 110-150, lost 150-200");
  EXPECT_EQ(spans_of(history, {.state = store::State::kFailed, .has_unseen_checkpoints = true}),
            "overhead 100-110, kept 110-200");
  history.attempts[0].verdict = {store::Action::kRequeue};
  EXPECT_EQ(spans_of(history, {store::State::kRunning, 900}),
            "overhead 100-110, lost 110-200, queued 200-900");
  history.attempts[0].verdict.reset();
  history.attempts[0].outcome.reset();
  EXPECT_EQ(spans_of(history, {.state = store::State::kFailed, .job_end = 300}),
            "overhead 100-110, lost 110-300");
  EXPECT_EQ(spans_of(history, {store::State::kRunning, 900}), "overhead 100-110, kept 110-900");
  history.launches.push_back({.number = 1, .time = 800});
  EXPECT_EQ(spans_of(history, {store::State::kPending, 900}),
            "overhead 100-110, lost 110-200, queued 800-900");
}

}  // namespace
}  // namespace run::view
