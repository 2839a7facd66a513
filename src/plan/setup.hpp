#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "config/config.hpp"
#include "plan/placeholders.hpp"

// Renders the lines of [setup] as bash that runs them in the current shell. The result is empty if there are
// no lines.
namespace run::plan {

constexpr const char* kJobSetup = "setup.job";
constexpr const char* kNodeSetup = "setup.node";
constexpr const char* kRankSetup = "setup.rank";

// Renders setup.job. A failure calls `run supervise --setup-failed`. The shell must have set $_run_dir.
std::string job_setup(const config::Config& config, const std::filesystem::path& run_dir,
                      const std::string& run_id, bool local);

// Renders setup.node or setup.rank. A failure prints a last line that failed_line() recognizes.
std::string task_setup(const config::Config& config, const char* key, const Placeholders& placeholders);

// If the output reports a failed set-up line, returns a text like "setup.rank line 2 failed: conda activate
// x".
std::optional<std::string> failed_line(const config::Config& config, const std::string& output);

// Returns the same text for a given line number, which counts from 1.
std::string describe_failure(const config::Config& config, const char* key, size_t line);

}  // namespace run::plan
