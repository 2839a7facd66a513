#pragma once

#include "init/known_options.hpp"

namespace run::init {

// torchrun, or another program that starts the ranks.
struct Launcher {
  std::string name;
  // Why it stays in the command. If this is empty, it was taken out, and run starts the ranks.
  std::string kept_because;
  OptionList options;

  bool is_kept() const { return !kept_because.empty(); }
  bool is_mpi() const { return name.starts_with("mpi"); }
};

// If a launcher starts at this word, returns it. It is taken out of the words, and Python is put in its
// place, only if each of its options is one that run takes over, and what stands before it may run once for
// each rank.
std::optional<Launcher> take_launcher(plan::Words& words, size_t at, const Variables& variables);

// Why the words before a launcher cannot stand before each rank instead. It is empty if they can.
std::string check_wrapper(const plan::Words& before, const Variables& variables);

// The name of a launcher that appears anywhere in the text.
std::optional<std::string> launcher_named_in(std::string_view text);

}  // namespace run::init
