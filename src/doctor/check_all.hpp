#pragma once

#include <functional>

#include "submit/fit.hpp"
#include "submit/invocation.hpp"

namespace run::doctor {

// Takes the results of doctor's checks as they come, without duplicates.
using ShowFinding = std::function<void(const submit::Finding&)>;

// Checks the cluster and, unless `file` is empty, the config against it. With `live`, it also runs a short
// job if no problem was found. Returns the status to exit with.
int check_all(const std::string& file, const Strings& overrides, bool live, const ShowFinding& show,
              const submit::Invocation& invocation);

}  // namespace run::doctor
