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
void for_each_index(size_t count, size_t threads, const Work& work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::future<void>> helpers;
  helpers.reserve(threads);
  try {
    while (helpers.size() + 1 < std::min(threads, count))
      helpers.push_back(std::async(std::launch::async, take_turns));
  } catch (const std::system_error&) {
    take_turns();  // a login node may allow no more threads
  }
  take_turns();
  for (std::future<void>& helper : helpers) helper.get();
}

// For quick pieces of work, which are worth a thread only if there are many.
template <typename Work>
void for_each_index(size_t count, const Work& work) {
  for_each_index(count, std::min<size_t>(8, count / 32), work);
}

}  // namespace run
