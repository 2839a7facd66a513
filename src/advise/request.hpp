#pragma once

#include <map>
#include <optional>

#include "advise/draft.hpp"
#include "advise/launch_line.hpp"
#include "advise/leftovers.hpp"

namespace run::advise {

// Stands for SLURM_ARRAY_TASK_ID, which in a sweep is not the script's number.
constexpr const char* kTaskVariable = "RUN_ARRAY_TASK";

// Turns what a job script asks of Slurm into keys.
class Request {
 public:
  Request(Draft& draft, Leftovers& leftovers) : draft_(draft), leftovers_(leftovers) {}

  void read_directives(const std::string& script);
  // Also writes the shape of the job, which needs both.
  void read_launch(const LaunchLine& launch, size_t line, const Variables& variables);

  bool is_array() const { return is_array_; }
  bool is_requeued() const { return is_requeued_; }
  const std::optional<std::string>& folder() const { return folder_; }

 private:
  void take_directive(const plan::Option& option, size_t line);
  bool take_shape(const plan::Option& option, size_t line);
  bool take_gpus(const std::string& name, const std::string& value);
  bool take_array(const std::string& value);
  void write_shape(const LaunchLine& launch, size_t line, const Variables& variables);
  std::optional<int64_t> count(const std::string& name) const;

  Draft& draft_;
  Leftovers& leftovers_;
  std::map<std::string, int64_t> counts_;  // by the option's name
  bool is_array_ = false;
  bool is_requeued_ = false;
  std::optional<std::string> folder_;
};

}  // namespace run::advise
