#include "plan/program.hpp"

#include <algorithm>

namespace run::plan {

std::string command_text(const config::Config& config) {
  if (config.uses_recipe()) return "";
  return config.value("run.command").is_string() ? config.text("run.command")
                                                 : join(config.list("run.command"), " ");
}

Strings scripts_named_in(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace_if(spaced, [](char c) { return contains("\t\r\n\"';&|()", {&c, 1}); }, ' ');
  Strings words = split(spaced, ' ');
  std::erase(words, "");
  Strings scripts;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i].ends_with(".py") || words[i].ends_with(".sh")) scripts.push_back(words[i]);
    if (i == 0 || words[i - 1] != "-m") continue;
    const std::string module = replace_all(words[i], ".", "/");
    scripts.insert(scripts.end(), {module + ".py", "src/" + module + ".py", module + "/__main__.py"});
  }
  return scripts;
}

std::optional<std::string> framework_in(std::string_view source) {
  if (!contains_any(source, {"Trainer", "LightningCLI", "trainer.fit("})) return std::nullopt;
  const auto imports = [&](const std::string& package) {
    return contains_any(source, {"import " + package, "from " + package});
  };
  if (imports("lightning") || imports("pytorch_lightning")) return "lightning";
  if (imports("transformers") || imports("trl") || imports("sentence_transformers")) return "transformers";
  return std::nullopt;
}

bool is_expected_to_resume(const config::Config& config, std::string_view source) {
  const std::string framework = config.text("run.framework");
  return contains_any(source, {"run_client", "run_frameworks"}) ||
         (framework == "auto" ? framework_in(source).has_value() : framework != "none");
}

}  // namespace run::plan
