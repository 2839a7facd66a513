#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "protocol/messages.hpp"

// Finding out which rank caused a hang.
namespace run::diagnose {

// Fills in `stack` and `waits` from what a program wrote on SIGABRT.
void read_stack(const std::string& output, protocol::RankReport& report);

// A rank that has not finished a checkpoint that others have.
struct Straggler {
  int rank = 0;
  int64_t step = 0;
};

constexpr const char* kEnterHint = "every rank must enter a checkpoint, whether it writes or not";

// The fault of a hang. It names the rank that the others were waiting for, if one stands out.
Fault describe_hang(const std::string& overdue, const std::vector<protocol::RankReport>& ranks,
                    const std::optional<Straggler>& straggler = {});

// Finds the cause of a secondary failure among the ranks that are still running: a rank that is stuck while
// exiting, or one that never joined a collective. If no rank stands out, it returns the secondary failure.
Fault explain_secondary(const Fault& secondary, std::vector<protocol::RankReport> left,
                        const std::optional<Straggler>& straggler = {});

}  // namespace run::diagnose
