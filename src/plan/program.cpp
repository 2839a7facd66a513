#include "plan/program.hpp"

#include <algorithm>

namespace run::plan {
namespace {

// The lines of Python that import the package or something from it.
std::string imports_of(const std::string& package, std::string_view source) {
  std::string found;
  for (const std::string& line : split(source, '\n')) {
    std::string code = line.substr(0, line.find('#'));
    std::ranges::replace_if(code, [](char c) { return !is_word_char(c); }, ' ');
    const Strings words = split(code, ' ');
    if (has(words, "import") && has(words, package)) found += line + "\n";
  }
  return found;
}

}  // namespace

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
  const auto uses_trainer_of = [&](const std::string& package) {
    const std::string imports = imports_of(package, source);
    return contains_any(imports, {"Trainer", "LightningCLI"}) ||
           (!imports.empty() && contains(source, "Trainer(") && !contains(source, "class Trainer"));
  };
  if (uses_trainer_of("lightning") || uses_trainer_of("pytorch_lightning")) return "lightning";
  if (uses_trainer_of("transformers") || uses_trainer_of("trl") || uses_trainer_of("sentence_transformers"))
    return "transformers";
  return std::nullopt;
}

bool imports(std::string_view source, const std::string& package) {
  return !imports_of(package, source).empty();
}

bool is_expected_to_resume(const config::Config& config, std::string_view source) {
  const std::string framework = config.text("run.framework");
  return imports(source, "run_client") || imports(source, "run_frameworks") ||
         (framework == "auto" ? framework_in(source).has_value() : framework != "none");
}

}  // namespace run::plan
