#include "plan/setup.hpp"

#include <fmt/format.h>

#include "plan/template.hpp"
#include "templates/setup-conda.sh.hpp"
#include "templates/setup-module.sh.hpp"
#include "templates/setup-timer.sh.hpp"
#include "templates/setup.sh.hpp"

namespace run::plan {
namespace {

using config::Config;

// `module` and `conda activate` are functions of an interactive shell, which a script may not inherit. This
// defines stubs that load the real functions on first use, because an earlier set-up line may have to put the
// tools on PATH first.
std::string tool_stubs(const std::string& lines) {
  std::string text = contains(lines, "module ") ? std::string(templates::setup_module_sh) : "";
  for (const std::string tool : {"conda", "mamba", "micromamba"}) {
    const size_t at = lines.find(tool + " activate");
    if (at == std::string::npos || (at > 0 && is_word_char(lines[at - 1]))) continue;
    const bool conda = tool == "conda";
    text += fill(templates::setup_conda_sh,
                 {{"tool", tool},
                  {"fallback", fmt::format("${{{}_EXE:-{}}}", conda ? "CONDA" : "MAMBA", tool)},
                  {"hook", conda ? "shell.bash hook" : "shell hook --shell bash"}});
  }
  return text;
}

std::string timer_for(const Config& config, const char* key) {
  const auto limit = config.limit("recovery.setup_timeout");
  if (!limit) return "";
  return fill(templates::setup_timer_sh,
              {{"key", key},
               {"limit", format_duration(*limit)},
               {"seconds", std::to_string(std::chrono::ceil<std::chrono::seconds>(*limit).count())}});
}

std::string render(const Config& config, const char* key, const Placeholders& placeholders,
                   const std::string& on_failure) {
  Strings lines;
  for (const std::string& line : config.list(key)) {
    lines.push_back(
        fmt::format("run_line {}; {}", lines.size() + 1, trim(placeholders.fill_shell(line, key))));
  }
  if (lines.empty()) return "";
  const std::string body = join(lines, "\n");
  const std::string timer = timer_for(config, key);
  return fill(templates::setup_sh, {{"key", key},
                                    {"start_timer", timer},
                                    {"stop_timer", timer.empty() ? "" : "_run_stop_timer || true; "},
                                    {"on_failure", on_failure},
                                    {"lines", tool_stubs(body) + body}});
}

std::string marker(const char* key) { return fmt::format("run: {} stopped at line ", key); }

}  // namespace

std::string job_setup(const Config& config, const std::filesystem::path& run_dir, const std::string& run_id,
                      bool local) {
  return render(
      config, kJobSetup, {config, {{"run_dir", run_dir}, {"run_id", run_id}}},
      fmt::format(R"("$_run_dir/bin/run" supervise "$_run_dir" --run-id={} {}--setup-failed="$_run_line")",
                  run_id, local ? "--local " : ""));
}

std::string task_setup(const Config& config, const char* key, const Placeholders& placeholders) {
  return render(config, key, placeholders, fmt::format(R"(echo "{}$_run_line" >&2)", marker(key)));
}

std::optional<std::string> failed_line(const Config& config, const std::string& output) {
  for (const char* key : {kNodeSetup, kRankSetup}) {
    const size_t at = output.rfind(marker(key));
    if (at == std::string::npos) continue;
    const auto line = parse_count(split(output.substr(at + marker(key).size()), '\n').front());
    if (line) return describe_failure(config, key, static_cast<size_t>(*line));
  }
  return std::nullopt;
}

std::string describe_failure(const Config& config, const char* key, size_t line) {
  const Strings lines = config.list(key);
  if (line == 0 || line > lines.size()) return fmt::format("{} failed", key);
  return fmt::format("{} line {} failed: {}", key, line, trim(lines[line - 1]));
}

}  // namespace run::plan
