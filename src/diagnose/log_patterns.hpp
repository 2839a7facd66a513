#pragma once

#include <cstdint>
#include <string_view>

#include "base/fault.hpp"

namespace run::diagnose {

// Adds what a program's last output tells: the exception that ended it, a hint, and how much its node is to
// blame. The fault keeps a dozen of the lines.
Fault explain(Fault fault, std::string_view output);

// Whether the error is one whose cause is known, such as a missing package or a GPU that is out of memory.
bool is_known_failure(const Fault& fault);

// Whether both name an exception, and the same one with the same message.
bool have_same_exception(const Fault& one, const Fault& other);

// Whether both ended in the same way and with the same type of exception, on whatever rank, host and step.
bool are_of_one_kind(const Fault& one, const Fault& other);

// Whether the program failed or crashed by itself, and was not ended by another rank, its node or a signal.
bool is_program_error(const Fault& fault);

Fault divergence_at(int64_t step);
Fault loss_of_node(const std::string& host, const std::string& detail);

// How a rank failed only because another one, or the way to it, had. The later tells more.
enum class Secondary : uint8_t { kNone, kHangUp, kTimeOut };

Secondary secondary_in(const Fault& fault);
inline bool is_secondary(const Fault& fault) { return secondary_in(fault) != Secondary::kNone; }

}  // namespace run::diagnose
