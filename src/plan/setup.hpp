#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "config/config.hpp"
#include "plan/placeholders.hpp"

// The lines of [setup] as bash that runs them in the current shell. It is empty if there are none.
namespace run::plan {

constexpr const char* kJobSetup = "setup.job";
constexpr const char* kNodeSetup = "setup.node";
constexpr const char* kRankSetup = "setup.rank";

// A failure calls `run supervise --setup-failed`. The shell must have $_run_dir.
std::string job_setup(const config::Config& config, const std::filesystem::path& run_dir,
                      const std::string& run_id, bool local);

// For setup.node and setup.rank. A failure ends the output with a line for failed_line to find.
std::string task_setup(const config::Config& config, const char* key, const Placeholders& placeholders);

// "setup.rank line 2 failed: conda activate x", if the output ends so.
std::optional<std::string> failed_line(const config::Config& config, const std::string& output);

// The same for a line by its number, which counts from 1.
std::string describe_failure(const config::Config& config, const char* key, size_t line);

}  // namespace run::plan
