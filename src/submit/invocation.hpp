#pragma once

#include "base/env.hpp"
#include "base/text.hpp"

namespace run::submit {

// How `run` was called.
struct Invocation {
  Strings argv;
  Env env;
};

}  // namespace run::submit
