#pragma once

#include "base/env.hpp"
#include "base/text.hpp"

namespace run::cli {

// How `run` was called.
struct Invocation {
  Strings argv;
  Env env;
};

}  // namespace run::cli
