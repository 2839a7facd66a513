#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <system_error>
#include <vector>

namespace run {

// Calls `work` for each index, on a few threads: on a network file system, reading many small files is mostly
// waiting. Throws what one of the calls threw.
template <typename Work>
void for_each_index(size_t count, const Work& work) {
  constexpr size_t kThreads = 8;
  constexpr size_t kLeastShare = 32;
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::future<void>> helpers;
  helpers.reserve(kThreads);
  try {
    while (helpers.size() + 1 < std::min(kThreads, count / kLeastShare))
      helpers.push_back(std::async(std::launch::async, take_turns));
  } catch (const std::system_error&) {
    take_turns();  // a login node may allow no more threads
  }
  take_turns();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace run
