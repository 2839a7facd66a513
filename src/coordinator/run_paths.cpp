#include "coordinator/run_paths.hpp"

#include <algorithm>
#include "store/run_info.hpp"

namespace run::coordinator {

namespace {

Strings python_roots(const fs::path& code) {
  Strings roots{code};
  // The "src layout", which an editable install would otherwise serve from the live code.
  const Strings names = list_dir(code / "src");
  if (std::ranges::any_of(
          names, [&](const std::string& name) { return is_file(code / "src" / name / "__init__.py"); }) &&
      !is_file(code / "src/__init__.py")) {
    roots.push_back(code / "src");
  }
  return roots;
}

}  // namespace

protocol::Prepare read_for_nodes(const store::RunFolder& folder, int attempt) {
  const store::RunInfo info = store::read_info(folder);
  return {.run_dir = folder.dir,
          .attempt = attempt,
          .work_dir = info.work_dir(folder),
          .snapshot_of = info.snapshot_of.value_or(""),
          .python_path = info.snapshot_of ? join(python_roots(folder.code()), ":") : "",
          .program = info.program.value_or(""),
          .program_copy = folder.program(info.program_copy()),
          .run_id = info.run_id};
}

}  // namespace run::coordinator
