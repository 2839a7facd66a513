#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "view/report.hpp"

namespace run::cli {
namespace {

struct ReportOptions {
  Strings runs;
  std::string output;
  std::string metric;
  bool json = false;
};

fs::path report_path(const ReportOptions& options, const std::vector<store::Target>& targets) {
  if (is_dir(options.output)) return fs::absolute(options.output) / "report.html";
  if (!options.output.empty()) return fs::absolute(options.output);
  const fs::path& dir = targets.front().dir();
  return targets.size() == 1 && access(dir.c_str(), W_OK) == 0 ? store::RunFolder{dir}.report()
                                                               : fs::absolute("run-report.html");
}

int write_report(const ReportOptions& options, const Env& env) {
  const std::vector<store::Target> targets = store::find_targets(options.runs, env);
  const Json data = view::report_data(targets, options.metric, env);
  if (options.json || options.output == "-" || options.output == "/dev/stdout") {
    write_stdout(options.json ? to_line(data) + "\n" : view::render_report(data));
    return 0;
  }
  const fs::path path = report_path(options, targets).lexically_normal();
  if (fs::exists(path) && !is_file(path))
    throw UsageError(path.string() + " is not a plain file", "-o - prints the page");
  replace_file(path, view::render_report(data));
  write_stdout(path.string() + "\n");
  return 0;
}

}  // namespace

Subcommand add_report(CLI::App& app) {
  const auto options = std::make_shared<ReportOptions>();
  CLI::App* parser = app.add_subcommand(
      "report", "Write one HTML file with curves, a timeline and costs, and print its path");
  add_option(*parser, "runs", "RUN", options->runs,
             kRunHelp + std::string(" (the default); several are compared"));
  auto* output = add_option(*parser, "-o,--output", "FILE", options->output,
                            "Where to write it, or - for stdout. Default: report.html in the run's folder");
  add_option(*parser, "--by", "METRIC", options->metric, "Rank the runs by this metric");
  parser->add_flag("--json", options->json, "Print the report's data, and write nothing")->excludes(output);
  add_examples(*parser, {"run report gpt/sweep_2", "run report gpt/run_3 gpt/run_4 -o both.html"});
  return {parser, [=](const Invocation& invocation) { return write_report(*options, invocation.env); }};
}

}  // namespace run::cli
