#pragma once

#include <cstdint>

#include "base/random.hpp"

namespace run::train {

// The order in which training sees `size` samples: each once per epoch, shuffled anew every epoch. A
// position's sample is computed, not stored, so the order takes no memory, any rank can take any part of
// it, and a position is all that a checkpoint has to hold.
class SampleOrder {
 public:
  SampleOrder(int64_t size, uint64_t seed, bool shuffled = true)
      : size_(static_cast<uint64_t>(size)), seed_(seed), shuffled_(shuffled) {
    while ((uint64_t{1} << (2 * half_bits_)) < size_) ++half_bits_;
  }

  int64_t at(int64_t position) const {
    const uint64_t key = mix(seed_, static_cast<uint64_t>(position) / size_);
    uint64_t index = static_cast<uint64_t>(position) % size_;
    if (!shuffled_) return static_cast<int64_t>(index);
    // The shuffle permutes a range whose size is a power of four. Repeating it until the index is below
    // `size` gives a permutation of the samples.
    index = shuffle(index, key);
    while (index >= size_) index = shuffle(index, key);
    return static_cast<int64_t>(index);
  }

 private:
  // A Feistel network.
  uint64_t shuffle(uint64_t index, uint64_t key) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    for (uint64_t round = 0; round < 6; ++round) {
      const uint64_t low = index & mask;
      index = (low << half_bits_) | (((index >> half_bits_) ^ mix(key + round, low)) & mask);
    }
    return index;
  }

  uint64_t size_;
  uint64_t seed_;
  bool shuffled_;
  int half_bits_ = 1;
};

}  // namespace run::train
