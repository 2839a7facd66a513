#include "supervisor/program_source.hpp"

#include "plan/program.hpp"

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

}  // namespace run::supervisor
