#include "supervisor/program_source.hpp"

#include "base/error.hpp"
#include "plan/program.hpp"
#include "store/run_info.hpp"

namespace run::supervisor {

std::string read_program_source(const config::Config& config, const fs::path& work_dir) {
  constexpr size_t kLongestScript = size_t{1} << 20;
  std::string source = plan::command_text(config);
  Strings scripts = plan::scripts_named_in(source);
  if (!config.uses_recipe() && config.value("run.command").is_array()) {
    for (const std::string& word : config.list("run.command")) {
      if (word.ends_with(".py") && !has(scripts, word)) scripts.push_back(word);  // a name with a space
    }
  }
  for (size_t i = 0; i < scripts.size(); ++i) {
    if (!is_file(work_dir / scripts[i])) continue;
    const std::string text = tail_of(work_dir / scripts[i], 0, kLongestScript);
    source += "\n" + text;
    for (const std::string& next : scripts[i].ends_with(".sh") ? plan::scripts_named_in(text) : Strings()) {
      if (!has(scripts, next)) scripts.push_back(next);
    }
  }
  return source;
}

bool expects_client(const Context& run) {
  if (is_file(run.folder.not_attached())) return false;
  try {
    const fs::path work_dir = store::read_info(run.folder).work_dir(run.folder);
    return plan::is_expected_to_resume(run.config, read_program_source(run.config, work_dir));
  } catch (const Error&) {
    return false;  // the run's folder is gone, which the caller deals with
  }
}

}  // namespace run::supervisor
