#pragma once

#include "init/known_options.hpp"

namespace run::init {

// torchrun, or another program that starts the ranks.
struct Launcher {
  std::string name;
  // The reason why the launcher stays in the command. If it is empty, the launcher was removed and run starts
  // the ranks.
  std::string kept_because;
  OptionList options;

  bool is_kept() const { return !kept_because.empty(); }
  bool is_mpi() const { return name.starts_with("mpi"); }
};

// Returns the launcher that starts at index `at`, if there is one. The launcher is replaced by Python in
// `words` only if run has an equivalent for each of its options, and the words before it can run once for
// each rank.
std::optional<Launcher> take_launcher(plan::Words& words, size_t at, const Variables& variables);

// Returns the reason why the words before a launcher cannot be put before each rank's command, or "" if they
// can.
std::string wrapper_problem(const plan::Words& before, const Variables& variables);

// The name of a launcher that appears anywhere in the text.
std::optional<std::string> launcher_named_in(std::string_view text);

}  // namespace run::init
