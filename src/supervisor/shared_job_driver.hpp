#pragma once

#include <vector>

#include "base/env.hpp"
#include "base/files.hpp"

namespace run::supervisor {

// Runs as the script of a shared job, whose array has its folder in `array_dir`. `numbers` are those of the
// job's points. Returns the status to exit with.
int run_shared_job(const fs::path& array_dir, const std::vector<int64_t>& numbers, size_t side_by_side,
                   const Env& env);

}  // namespace run::supervisor
