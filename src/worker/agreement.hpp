#pragma once

#include <algorithm>

#include "protocol/messages.hpp"

namespace run::worker {

inline void add_passed(protocol::Passed& all, const protocol::Passed& one) {
  all.calls = std::max(all.calls, one.calls);
  if (!all.idle) all.idle = one.idle;
}

// The step call at which all ranks checkpoint, and stop if asked to. No rank has passed it yet.
// `settled` says that the first step was long enough ago for every rank that makes steps to have made one.
inline protocol::Decision agree(const protocol::Passed& all, bool stop, bool settled) {
  const int64_t call = all.calls + 1;
  if (!stop) return {call, /*checkpoint=*/all.calls > 0 && (settled || !all.idle)};
  // Some ranks would leave, and the others wait for them in a collective.
  if (all.calls > 0 && all.idle && settled) return {.call = call, .signal = true};
  return {call, /*checkpoint=*/true, /*stop=*/true, /*signal=*/all.calls == 0};
}

}  // namespace run::worker
