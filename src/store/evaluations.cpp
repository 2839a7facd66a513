#include "store/evaluations.hpp"

#include <algorithm>
#include <ranges>

#include "base/file_tree.hpp"
#include "base/json.hpp"

namespace run::store {
namespace {

constexpr const char* kEvaluationFile = "evaluation.json";

}  // namespace

bool Evaluation::is_submitted() const { return examine(run_link()) || is_file(results()); }

std::optional<Evaluation> read_evaluation(const fs::path& dir) try {
  const Json json = parse_json(read_file_if_there(dir / kEvaluationFile).value_or(""));
  check_format(dir, json.at("format"), kEvaluationFormat, "use a later version");
  return Evaluation{dir, json.at("step"), fs::path(json.at("checkpoint").get<std::string>()).filename(),
                    json.at("saved")};
} catch (const Json::exception&) {
  return std::nullopt;
}

std::vector<fs::path> evaluation_dirs(const RunFolder& folder) {
  Strings names = list_dir(folder.evaluations());
  std::erase_if(names, [](const std::string& name) { return !parse_count(name); });
  std::ranges::sort(names, {}, parse_count);
  std::vector<fs::path> dirs;
  for (const std::string& name : names) dirs.push_back(folder.evaluations() / name);
  return dirs;
}

std::vector<Evaluation> list_evaluations(const RunFolder& folder) {
  std::vector<Evaluation> all;
  for (const fs::path& dir : evaluation_dirs(folder)) {
    if (auto evaluation = read_evaluation(dir)) all.push_back(std::move(*evaluation));
  }
  return all;
}

std::optional<Evaluation> newest_evaluation(const RunFolder& folder) {
  const std::vector<fs::path> dirs = evaluation_dirs(folder);
  for (const fs::path& dir : dirs | std::views::reverse) {
    if (auto evaluation = read_evaluation(dir)) return evaluation;
  }
  return std::nullopt;
}

void set_aside_results_after(const RunFolder& folder, int64_t step) {
  for (const Evaluation& one : list_evaluations(folder)) {
    if (one.step > step) create_file(one.set_aside_marker(), "");
  }
}

void add_evaluation(const RunFolder& folder, int64_t step, const std::optional<fs::path>& checkpoint,
                    double saved, CopyMode mode) {
  const fs::path dir = create_numbered_dir(folder.evaluations());
  const std::string name = checkpoint ? checkpoint->filename() : "";
  try {
    if (checkpoint) copy_tree(fs::canonical(*checkpoint), dir / name, mode);
    replace_file(
        dir / kEvaluationFile,
        to_pretty({{"format", kEvaluationFormat}, {"step", step}, {"checkpoint", name}, {"saved", saved}}));
  } catch (...) {
    remove_tree(dir);
    throw;
  }
}

}  // namespace run::store
