#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "config/reference.hpp"
#include "config/toml.hpp"
#include "store/find.hpp"
#include "store/history.hpp"
#include "templates/run.bash.hpp"
#include "templates/run.fish.hpp"
#include "templates/run.zsh.hpp"

namespace run::cli {
namespace {

class Offers {
 public:
  explicit Offers(std::string typed) : typed_(std::move(typed)) {}

  const std::string& typed() const { return typed_; }
  const std::string& text() const { return text_; }

  void add(const std::string& word, std::string_view help = "") {
    if (!word.starts_with(typed_) || printable(word) != word || has_control_chars(word) ||
        contains("\n" + text_, "\n" + word + "\n"))
      return;
    text_ += word + (help.empty() ? "" : "\t" + std::string(help.substr(0, help.find(". ")))) + "\n";
  }

  void add_files() { text_ += ":files\n"; }

 private:
  std::string typed_;
  std::string text_;
};

// Runs are completed one level at a time, as a shell completes folders.
void offer_runs(Offers& offers, const Env& env) {
  const std::string parent = offers.typed().substr(0, offers.typed().rfind('/') + 1);
  if (parent.starts_with('/') || offers.typed().starts_with('.') || offers.typed().starts_with('~'))
    return offers.add_files();
  offers.add("last");
  for (const fs::path& root : store::known_roots(env)) {
    for (const std::string& name : list_dir(root / parent)) {
      if (!(parent + name).starts_with(offers.typed())) continue;
      const fs::path dir = root / parent / name;
      if (parent.empty() ? is_dir(dir) : store::is_run_or_sweep(dir)) offers.add(parent + name);
      if (parent.empty() && name == offers.typed()) {
        for (const store::Target& target : store::targets_of_name(dir)) offers.add(target.label());
      }
    }
  }
  if (offers.text().empty()) offers.add_files();
}

void offer_keys(Offers& offers, const char* suffix) {
  const size_t equals = offers.typed().find('=');
  for (const config::Key& key : config::keys()) {
    const std::string name(key.name);
    if (name.ends_with('*') || name.starts_with(config::kGroups)) continue;
    if (equals == std::string::npos) offers.add(name + suffix, config::plain_help(key));
    if (equals == std::string::npos || offers.typed().substr(0, equals) != name) continue;
    if (key.type == config::Type::kPath) offers.add_files();
    for (const std::string& value :
         split(key.type == config::Type::kBool ? "true|false" : key.choices, '|')) {
      if (!value.empty()) offers.add(name + "=" + value);
    }
  }
}

// Offers the user-defined keys of any config that is named on the command line.
void offer_own_keys(Offers& offers, const Strings& words) {
  for (const std::string& word : words) {
    const Json settings =
        word.ends_with(".toml") && is_file(word) ? config::read_unchecked(word) : Json::object();
    for (const auto& item : settings.items()) {
      if (has({"params", "env", "sweep"}, config::table_of(item.key()))) offers.add(item.key() + "=");
    }
  }
}

void offer_values(Offers& offers, const CLI::Option& option, const Env& env) {
  const std::string type = split(option.get_type_name(), ':').front();
  if (type == "RUN") offer_runs(offers, env);
  if (type == "KEY=VALUE" || type == "KEY") offer_keys(offers, type == "KEY" ? "" : "=");
  if (has({"FILE", "SCRIPT", "DIR", "DIR|CONFIG", "CHECKPOINT"}, type)) offers.add_files();
  for (const std::string& word : type == "STATE"    ? store::state_names()
                                 : type == "SHELL"  ? Strings{"bash", "zsh", "fish"}
                                 : type == "FORMAT" ? Strings{"wandb", "mlflow", "tensorboard", "csv"}
                                                    : Strings())
    offers.add(word);
}

void offer_arguments(Offers& offers, const CLI::App& command, const Strings& before, const Env& env) {
  const auto takes_value = [&](const std::string& word) {
    const CLI::Option* option = word.starts_with('-') ? command.get_option_no_throw(word) : nullptr;
    return option != nullptr && option->get_items_expected_max() > 0 ? option : nullptr;
  };
  size_t position = 0;
  for (size_t i = 1; i < before.size(); ++i)
    position += !before[i].starts_with('-') && takes_value(before[i - 1]) == nullptr ? 1 : 0;
  if (const CLI::Option* option = takes_value(before.back())) return offer_values(offers, *option, env);
  const auto positionals =
      command.get_options([](const CLI::Option* option) { return option->get_positional(); });
  if (offers.typed().starts_with('-') || positionals.empty()) {
    for (const CLI::Option* option : command.get_options()) {
      for (const std::string& name : option->get_lnames()) offers.add("--" + name, option->get_description());
    }
  } else if (position < positionals.size() || positionals.back()->get_items_expected_max() > 1) {
    offer_values(offers, *positionals[std::min(position, positionals.size() - 1)], env);
    offer_own_keys(offers, before);
  }
}

}  // namespace

std::string complete(const CLI::App& app, const Strings& words, const Env& env) {
  Offers offers(words.empty() ? "" : words.back());
  for (const CLI::App* command : app.get_subcommands([](const CLI::App*) { return true; })) {
    if (words.size() <= 1) offers.add(command->get_name(), command->get_description());
    if (words.size() > 1 && words.front() == command->get_name())
      offer_arguments(offers, *command, {words.begin(), words.end() - 1}, env);
  }
  if (words.size() == 1 && words.front().starts_with('-')) offer_arguments(offers, app, {"run"}, env);
  return offers.text();
}

Subcommand add_completion(CLI::App& app) {
  const auto shell = std::make_shared<std::string>();
  CLI::App* parser =
      app.add_subcommand("completion", "Print the script by which a shell completes commands, runs and keys");
  add_option(*parser, "shell", "SHELL", *shell, "bash, zsh or fish")->required();
  add_examples(*parser, {"source <(run completion bash)", "source <(run completion zsh)",
                         "run completion fish | source"});
  return {parser, [=](const Invocation&) {
            if (!has({"bash", "zsh", "fish"}, *shell))
              throw UsageError("there are no completions for '" + *shell + "'", "name bash, zsh or fish");
            write_stdout(*shell == "bash"  ? templates::run_bash
                         : *shell == "zsh" ? templates::run_zsh
                                           : templates::run_fish);
            return 0;
          }};
}

}  // namespace run::cli
