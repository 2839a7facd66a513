#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "protocol/messages.hpp"

// Telling that an attempt hangs, and on which rank.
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

// The fault behind a secondary failure, by the ranks that are left: one that is stuck in its exit, or that a
// collective waited for in vain. If none stands out, it is the secondary failure itself.
Fault explain_secondary(const Fault& secondary, std::vector<protocol::RankReport> left,
                        const std::optional<Straggler>& straggler = {});

}  // namespace run::diagnose
