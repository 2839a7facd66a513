#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "doctor/check_all.hpp"
#include "view/terminal.hpp"

namespace run::cli {
namespace {

using submit::Severity;

struct DoctorOptions {
  std::string file;
  Strings overrides;
  bool live = false;
  bool json = false;
};

// Prints each finding as it comes, and skips duplicates.
class FindingPrinter : public doctor::FindingSink {
 public:
  FindingPrinter(bool json, const Env& env) : json_(json), style_(view::Style::of(STDOUT_FILENO, env)) {}

  int problems() const override { return problems_; }

  void add(const submit::Finding& finding) override {
    constexpr std::array kNames{"ok", "warning", "problem"};
    constexpr std::array kColours{view::Colour::kGreen, view::Colour::kYellow, view::Colour::kRed};
    constexpr size_t kIndent = 20;
    const auto level = static_cast<size_t>(finding.severity);
    const std::string id = finding.check + (finding.severity == Severity::kOk ? "" : finding.detail);
    if (has(seen_, id)) return;
    seen_.push_back(id);
    problems_ += finding.severity == Severity::kProblem ? 1 : 0;
    if (json_) {
      write_stdout(to_line({{"check", finding.check},
                            {"status", kNames.at(level)},
                            {"detail", finding.detail},
                            {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}}) +
                   "\n");
      return;
    }
    Strings lines;
    for (const std::string& text :
         {finding.detail, finding.remedy.empty() ? "" : "hint: " + finding.remedy}) {
      if (!text.empty())
        std::ranges::move(view::wrap(view::one_line(text),
                                     std::max(style_.width.value_or(SIZE_MAX), 2 * kIndent) - kIndent),
                          std::back_inserter(lines));
    }
    write_stdout(fmt::format("{}{:<11}{}\n",
                             style_.paint(fmt::format("{:<9}", kNames.at(level)), kColours.at(level)),
                             finding.check, join(lines, "\n" + std::string(kIndent, ' '))));
  }

 private:
  bool json_;
  view::Style style_;
  Strings seen_;
  int problems_ = 0;
};

int examine(DoctorOptions options, const submit::Invocation& invocation) {
  if (contains(options.file, "=") && !is_file(options.file))
    options.overrides.insert(options.overrides.begin(), std::exchange(options.file, ""));
  if (options.file.empty() && is_file("config.toml")) options.file = "config.toml";
  if (options.file.empty() && (options.live || !options.overrides.empty()))
    throw UsageError("there is no config.toml here to check",
                     "name the config, or write one with `run init`");
  FindingPrinter findings(options.json, invocation.env);
  return doctor::check_all(options.file, options.overrides, options.live, findings, invocation);
}

}  // namespace

Subcommand add_doctor(CLI::App& app) {
  const auto options = std::make_shared<DoctorOptions>();
  CLI::App* parser =
      app.add_subcommand("doctor", "Check a config against this cluster, and say how to fix each problem");
  parser->add_option("config", options->file, "The run's TOML file. Default: config.toml, if there is one")
      ->type_name("FILE");
  add_overrides(*parser, options->overrides);
  parser->add_flag("--live", options->live,
                   "Also run a short job in which the ranks connect and do an all-reduce");
  parser->add_flag("--json", options->json, "Print a line of JSON for each check");
  add_examples(*parser, {"run doctor gpt.toml", "run doctor gpt.toml --live resources.nodes=2"});
  return {parser, [options](const submit::Invocation& invocation) { return examine(*options, invocation); }};
}

}  // namespace run::cli
