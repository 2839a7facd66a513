#include "recipes/kernels/kernels.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <vector>

// For the sanitizers: every buffer has just the size that it must. tests/train checks the numbers.
namespace run::recipes::kernels {
namespace {

using Numbers = std::vector<float>;

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) usable.push_back(&kAvx2);
  if (__builtin_cpu_supports("avx512f")) usable.push_back(&kAvx512);
#endif
  return usable;
}

Numbers ones(int64_t count) { return Numbers(static_cast<size_t>(count), 1); }
Numbers unset(int64_t count) { return Numbers(static_cast<size_t>(count), NAN); }

void expect_set(std::initializer_list<Numbers> results) {
  for (const Numbers& result : results)
    EXPECT_TRUE(std::ranges::all_of(result, [](float x) { return std::isfinite(x); }));
}

void project_both_ways(const Kernels& kernels, Before before, int64_t rows, int64_t inputs, int64_t outputs) {
  const Numbers x = ones(rows * inputs);
  const Numbers gain = ones(inputs);
  const Numbers weight = ones(outputs * inputs);
  Numbers scratch = unset(kChunk * inputs);
  Numbers y = unset(rows * outputs);
  Numbers dx = unset(rows * inputs);
  Numbers dgain = unset(inputs);
  Numbers dweight = unset(outputs * inputs);
  const Projection layer{before, rows, inputs, outputs, x.data(), gain.data(), weight.data(), scratch.data()};
  kernels.project(layer, y.data());
  kernels.project_backward(layer, y.data(), dx.data(), dgain.data(), dweight.data());
  expect_set({y, dx, dgain, dweight});
}

TEST(Kernels, ProjectionsFillTheirResultsAndStayWithinThem) {
  if (usable_kernels().empty()) GTEST_SKIP() << "this CPU has no AVX2";
  for (const Kernels* kernels : usable_kernels()) {
    for (const Before before : {Before::kNothing, Before::kNorm, Before::kGelu}) {
      project_both_ways(*kernels, before, 1, kTile, kTile);
      project_both_ways(*kernels, before, 11, 3 * kTile, 9 * kTile);
      project_both_ways(*kernels, before, kChunk + 5, 9 * kTile, 2 * kTile);
    }
  }
}

TEST(Kernels, AttentionFillsItsResultsAndStaysWithinThem) {
  if (usable_kernels().empty()) GTEST_SKIP() << "this CPU has no AVX2";
  for (const Kernels* kernels : usable_kernels()) {
    for (const Head head :
         {Head{kTile, kTile, kTile}, Head{48, 48, 48}, Head{kMostTime, kMostWidth, kMostWidth}}) {
      const Numbers qkv = ones(3 * head.time * head.width);
      Numbers y = unset(head.time * head.width);
      Numbers dqkv = unset(3 * head.time * head.width);
      kernels->attend(head, qkv.data(), y.data());
      kernels->attend_backward(head, qkv.data(), y.data(), dqkv.data());
      expect_set({y, dqkv});
    }
  }
}

}  // namespace
}  // namespace run::recipes::kernels
