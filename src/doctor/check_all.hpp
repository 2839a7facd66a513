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

struct Checked {
  std::vector<config::Config> configs;  // of a sweep, a point for each different request to Slurm
  int64_t points = 0;
};

// The result is empty if the config is wrong.
Checked check_config_file(const std::string& file, const Strings& overrides, FindingSink& findings,
                          const submit::Invocation& invocation);

void check_cluster(const Checked& checked, FindingSink& findings, const Env& env);

}  // namespace run::doctor
