#pragma once

#include "base/json.hpp"
#include "store/run_folder.hpp"
#include "view/terminal.hpp"

// What `run diff` shows: how two runs' settings and code differ.
namespace run::view {

// Has `runs`, each with its name, commit and whether it has a snapshot, the `settings` that differ, and the
// `files` of the snapshots that do. `files` is null unless both runs have one.
Json compare_runs(const store::RunFolder& first, const store::RunFolder& second);

// With `with_lines`, it also shows the lines that differ, as the program diff finds them.
Strings render_comparison(const Json& comparison, bool with_lines, const Style& style, const Env& env);

}  // namespace run::view
