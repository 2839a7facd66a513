#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

namespace run {

// Checks a property with the same seed every time. RC_PARAMS="seed=7 max_success=100000" searches further.
template <typename Property>
void check_property(Property property) {
  setenv("RC_PARAMS", "seed=20260101 max_success=500", /*overwrite=*/0);
  EXPECT_TRUE(rc::check(property));
}

}  // namespace run
