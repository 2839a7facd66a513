#pragma once

#include <cstdint>
#include <string_view>

#include "base/fault.hpp"

namespace run {

// Adds what a program's last output tells: the exception that ended it, a hint, and how much its node is to
// blame. The fault keeps a dozen of the lines.
Fault diagnose(Fault fault, std::string_view output);

Fault loss_of_node(const std::string& host, const std::string& detail);

// How a rank failed only because another one, or the way to it, had. The later tells more.
enum class EchoKind : uint8_t { kNone, kHangUp, kTimeOut };

EchoKind echo_in(const Fault& fault);
inline bool is_echo(const Fault& fault) { return echo_in(fault) != EchoKind::kNone; }

}  // namespace run
