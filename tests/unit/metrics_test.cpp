#include "metrics/event_file.hpp"
#include "metrics/log_source.hpp"
#include "metrics/readers.hpp"
#include "metrics/sample_merger.hpp"
#include "metrics/tensorboard_source.hpp"
#include "metrics/writer.hpp"
#include "support.hpp"

namespace run::metrics {
namespace {

std::string text_of(const std::optional<int64_t>& step, const Values& values) {
  std::string text = step ? std::to_string(*step) : "-";
  for (const auto& [name, value] : values) text += fmt::format(" {}={}", name, value);
  return text;
}

template <typename RowOrSample>
Strings texts_of(const std::vector<RowOrSample>& items) {
  Strings texts;
  for (const RowOrSample& item : items) texts.push_back(text_of(item.step, item.values));
  return texts;
}

void append_to(const fs::path& path, std::string_view bytes) {
  write_all(open_for_append(path).get(), bytes);
}

TEST(LogPattern, ReadsNumbersAsProgramsPrintThem) {
  const std::vector<std::array<const char*, 3>> cases{
      {"iter {step}: loss {loss}", "[rank0] iter 10: loss 1.23, time 5ms", "10 loss=1.23"},
      {"iter {step}: loss {loss}", "iter   1,000:\tloss -2.5E+2.", "1000 loss=-250"},
      {"lr={lr} loss={loss}", "lr=1e-4 loss= .5e", "- lr=0.0001 loss=0.5"},
      {"{a} {b} {c}", "NaN -inf 1e999", "- a=nan b=-inf c=inf"},
      {"{step},{loss}", "1,234.5", "1 loss=234.5"},
      {"loss {loss}", "loss 1,23", "- loss=1"},
      {"loss {loss}", "val_loss 1 val/loss 2 loss 3", "- loss=3"},
      {"{}: {step}/{} [{}, loss={loss}]", "12:30:45: 7/500 [00:01<00:09, loss=2]", "7 loss=2"},
      {"{{'loss': {train/loss}}}", "{'loss': 4}", "- train/loss=4"},
      {"{step}/{}", "1.25/3", "no match"},
      {"step {step}", "step -1", "no match"},
      {"step {step}", "step 1e30", "no match"},
      {"loss {loss}", "loss information", "no match"}};
  for (const auto& [pattern, line, expected] : cases) {
    const auto sample = LogPattern(pattern).match(line);
    EXPECT_EQ(sample ? text_of(sample->step, sample->values) : "no match", expected) << line;
  }
}

TEST(LogPattern, RefusesWhatCannotWork) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"", "names no number"},         {"loss {}", "names no number"},   {"loss {loss", "a lone {"},
      {"{a} }", "a lone }"},           {"{a}{b}", "nothing separates"},  {"{a} {a}", "twice"},
      {"{'a': {a}}", "is not a name"}, {"{attempt}", "its own attempt"}, {"{a}\n{b}", "line break"}};
  for (const auto& one : cases)
    EXPECT_THAT(error_of<Error>([&] { std::ignore = LogPattern(one.first); }), HasSubstr(one.second));
}

TEST(LogSource, WaitsForTheEndOfALineAndPassesOverHugeOnes) {
  const TempDir dir;
  const fs::path log = dir.write("log", "iter 1 loss 1\n");
  LogSource source({LogPattern("loss {loss}"), LogPattern("iter {step}")}, {log}, 0);
  append_to(log, "iter 2 loss 0.2");
  EXPECT_THAT(source.read(false), testing::IsEmpty());
  append_to(log, "5\riter 3 " + std::string(3 << 20, 'x') + " loss 9\r\niter 4");
  EXPECT_THAT(texts_of(source.read(false)), ElementsAre("2", "- loss=0.25"));
  EXPECT_THAT(texts_of(source.read(true)), ElementsAre("4"));
}

TEST(SampleMerger, GivesEachValueAStepAndReportsItOnce) {
  SampleMerger merger;
  EXPECT_FALSE(merger.add({{.values = {{"val", 9}}}}).advanced);
  const Update first =
      merger.add({{.step = 5, .values = {{"loss", 1}}}, {.step = 6}, {.values = {{"val", 8}}}});
  EXPECT_THAT(texts_of(first.rows), ElementsAre("5 val=9 loss=1", "6 val=8"));
  EXPECT_THAT(first.progress, testing::FieldsAre(5, 6, std::nullopt));
  EXPECT_FALSE(merger.add({{.step = 6, .values = {{"val", 8}}}}).advanced);
  EXPECT_THAT(texts_of(merger.add({{.step = 6, .values = {{"val", 7}}}}).rows), ElementsAre("6 val=7"));
}

TEST(TensorBoardSource, WaitsForTheRestOfARecordAndSurvivesDamage) {
  const TempDir dir;
  TensorBoardSource source(dir.path());
  const fs::path file = dir.path() / "events.out.tfevents.1";
  Strings seen;
  for (const char byte : encode_file_header(1) + encode_scalars({3, 1, {{"time", 0.5}}})) {
    append_to(file, {&byte, 1});
    for (const std::string& text : texts_of(source.read(true))) seen.push_back(text);
  }
  EXPECT_THAT(seen, ElementsAre("3 logged_time=0.5"));
  append_to(file, replace_all(encode_scalars({4, 2, {{"loss", 1}}}), "loss", "lost") +
                      encode_scalars({5, 3, {{"loss", 2}}}) + std::string(40, 'x'));
  dir.write("events.out.tfevents.2", encode_scalars({6, 4, {{"loss", 3}}}));
  EXPECT_THAT(texts_of(source.read(true)), ElementsAre("5 loss=2", "6 loss=3"));
}

TEST(Rows, HaveEachStepOnceWithItsLatestValues) {
  const TempDir dir;
  dir.write("metrics.jsonl", R"({"step":1,"time":1,"loss":9,"attempt":0}
{"step":2,"time":2,"loss":8,"val":5,"attempt":0}
{"step":3,"time":3,"loss":7,"attempt":0}
{"step":2,"time":4,"loss":null,"note":"text","attempt":1}
{"step":4,"time":5,"lo)");
  EXPECT_THAT(texts_of(read_rows({dir.path()})), ElementsAre("1 loss=9", "2 val=5 loss=nan"));
}

TEST(Rows, ALineOfStepZeroAtEachStartUndoesNothing) {
  const TempDir dir;
  dir.write("metrics.jsonl", R"({"step":1,"loss":9,"attempt":0}
{"step":3,"loss":8,"attempt":0}
{"step":0,"size":5,"attempt":1}
{"step":2,"loss":7,"attempt":1}
)");
  EXPECT_THAT(texts_of(read_rows({dir.path()})), ElementsAre("0 size=5", "1 loss=9", "2 loss=7"));
}

TEST(Writer, KeepsClearOfAProgramsOwnEventFiles) {
  const TempDir dir;
  dir.write("run.json", "{}");
  dir.write("tensorboard/events.out.tfevents.1790000000.host", "");
  Writer({{dir.path()}, "id", 2}, /*tensorboard=*/true)
      .add({{"step", 1}, {"time", 1}, {"a", 2}, {"b", "text"}});
  const std::string file = read_file(dir.path() / "tensorboard/run/events.out.tfevents.attempt-000002");
  std::string_view bytes = file;
  EXPECT_THAT(texts_of(take_scalars(bytes)), ElementsAre("1 a=2"));
}

}  // namespace
}  // namespace run::metrics
