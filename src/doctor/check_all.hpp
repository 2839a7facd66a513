#pragma once

#include "submit/fit.hpp"
#include "submit/invocation.hpp"

namespace run::doctor {

// Takes the results of doctor's checks as they come.
class FindingSink {
 public:
  virtual ~FindingSink() = default;
  virtual void add(const submit::Finding& finding) = 0;
  virtual int problems() const = 0;
};

// Checks the cluster and, unless `file` is empty, the config against it. With `live`, it also runs a short
// job if no problem was found. Returns the status to exit with.
int check_all(const std::string& file, const Strings& overrides, bool live, FindingSink& findings,
              const submit::Invocation& invocation);

}  // namespace run::doctor
