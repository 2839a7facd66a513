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

struct DoctorOptions {
  std::string file;
  Strings overrides;
  bool live = false;
  bool json = false;
};

void print_finding(const submit::Finding& finding, bool json, const view::Style& style) {
  constexpr std::array kNames{"ok", "warning", "problem"};
  constexpr std::array kColours{view::Colour::kGreen, view::Colour::kYellow, view::Colour::kRed};
  constexpr size_t kIndent = 20;
  const auto level = static_cast<size_t>(finding.severity);
  if (json) {
    const Json fields{{"check", finding.check},
                      {"status", kNames.at(level)},
                      {"detail", finding.detail},
                      {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}};
    write_stdout(to_line(fields) + "\n");
    return;
  }
  const size_t width = std::max(style.width.value_or(SIZE_MAX), 2 * kIndent) - kIndent;
  Strings lines;
  for (const std::string& text : {finding.detail, finding.remedy.empty() ? "" : "hint: " + finding.remedy}) {
    if (!text.empty()) std::ranges::move(view::wrap(view::one_line(text), width), std::back_inserter(lines));
  }
  const std::string status = style.paint(fmt::format("{:<9}", kNames.at(level)), kColours.at(level));
  write_stdout(
      fmt::format("{}{:<11}{}\n", status, finding.check, join(lines, "\n" + std::string(kIndent, ' '))));
}

int examine(DoctorOptions options, const Invocation& invocation) {
  if (contains(options.file, "=") && !is_file(options.file))
    options.overrides.insert(options.overrides.begin(), std::exchange(options.file, ""));
  if (options.file.empty() && is_file("config.toml")) options.file = "config.toml";
  if (options.file.empty() && (options.live || !options.overrides.empty()))
    throw UsageError("there is no config.toml here to check",
                     "name the config, or write one with `run init`");
  const view::Style style = view::Style::of(STDOUT_FILENO, invocation.env);
  const auto print = [&](const submit::Finding& finding) { print_finding(finding, options.json, style); };
  return doctor::check_all(options.file, options.overrides, options.live, print, invocation);
}

}  // namespace

Subcommand add_doctor(CLI::App& app) {
  const auto options = std::make_shared<DoctorOptions>();
  CLI::App* parser =
      app.add_subcommand("doctor", "Check a config against this cluster, and say how to fix each problem");
  add_option(*parser, "config", "FILE", options->file,
             "The run's TOML file. Default: config.toml, if there is one");
  add_overrides(*parser, options->overrides);
  parser->add_flag("--live", options->live,
                   "Also run a short job in which the ranks connect and do an all-reduce");
  parser->add_flag("--json", options->json, "Print a line of JSON for each check");
  add_examples(*parser, {"run doctor gpt.toml", "run doctor gpt.toml --live resources.nodes=2"});
  return {parser, [=](const Invocation& invocation) { return examine(*options, invocation); }};
}

}  // namespace run::cli
