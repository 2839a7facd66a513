// `run manual` prints the commands and keys for people, and `run schema` prints the keys for editors.

#include <sys/mman.h>
#include <unistd.h>

#include "base/log.hpp"
#include "base/version.hpp"
#include "cli/commands.hpp"
#include "config/reference.hpp"
#include "config/values.hpp"
#include "plan/template.hpp"
#include "templates/manual.roff.hpp"

namespace run::cli {
namespace {

// Escapes the text so that roff cannot read it as a request, and sets `code` in bold.
std::string roff(std::string_view text) {
  std::string result = "\\&";
  bool bold = false;
  for (const char c : replace_all(replace_all(replace_all(text, "\\", "\\e"), "-", "\\-"), "'", "\\(aq")) {
    bold = bold != (c == '`');
    result += c != '`' ? std::string(1, c) : bold ? "\\fB" : "\\fR";
  }
  return result;
}

std::string roff_item(const std::string& term, const std::string& text) {
  return fmt::format(".TP\n{}\n{}\n", roff(term), roff(text));
}

std::string command_section(const CLI::App& command) {
  std::string usage = "run " + command.get_name();
  std::string items;
  for (const CLI::Option* option : command.get_options()) {
    if (option == command.get_help_ptr()) continue;
    const std::string type = split(option->get_type_name(), ':').front();
    Strings names;
    for (const std::string& name : option->get_snames()) names.push_back("`-" + name + "`");
    for (const std::string& name : option->get_lnames()) names.push_back("`--" + name + "`");
    if (names.empty()) {
      const std::string word = type + (option->get_items_expected_max() > 1 ? " ..." : "");
      usage += option->get_required() ? " " + word : " [" + word + "]";
    }
    items += roff_item(std::string(trim(join(names, ", ") + " " + type)), option->get_description() + ".");
  }
  std::string text = fmt::format(".SS \"{}\"\n{}.\n{}", roff(usage), roff(command.get_description()), items);
  if (command.get_footer().empty()) return text;
  text += ".PP\n.nf\n";
  for (const std::string& line : split(command.get_footer(), '\n')) text += roff(line) + "\n";
  return text + ".fi\n";
}

std::string manual_page(const CLI::App& app) {
  std::string commands;
  for (const CLI::App* command : app.get_subcommands([](const CLI::App*) { return true; }))
    commands += command_section(*command);
  std::string keys;
  for (const config::Key& key : config::keys()) {
    const std::string value =
        key.choices.empty() ? std::string(describe(key.type)) : replace_all(key.choices, "|", ", ");
    keys += roff_item(
        fmt::format("`{}` ({})", key.name, value),
        config::plain_help(key) + (key.fallback.empty() ? "" : fmt::format(" Default: `{}`.", key.fallback)));
  }
  return plan::fill(templates::manual_roff, {{"version", std::string(kVersion)},
                                             {"commands", std::string(trim(commands))},
                                             {"keys", std::string(trim(keys))}});
}

// This returns only if man is not installed.
void show_with_man(const std::string& page) {
  const Fd file(memfd_create("run.1", 0));
  if (!file || !write_all(file.get(), page) || lseek(file.get(), 0, SEEK_SET) != 0 ||
      dup2(file.get(), STDIN_FILENO) < 0)
    return;
  std::ignore = signal(SIGPIPE, SIG_DFL);
  execlp("man", "man", "-l", "-", nullptr);
}

}  // namespace

Subcommand add_manual(CLI::App& app) {
  CLI::App* parser = app.add_subcommand("manual", "Show the manual page, with every command and config key");
  add_examples(*parser, {"run manual", "run manual >~/.local/share/man/man1/run.1"});
  return {parser, [&app](const Invocation&) {
            const std::string page = manual_page(app);
            if (isatty(STDOUT_FILENO) != 0) show_with_man(page);
            write_stdout(page);
            return 0;
          }};
}

Subcommand add_schema(CLI::App& app) {
  CLI::App* parser =
      app.add_subcommand("schema", "Print the JSON Schema by which an editor completes and checks configs");
  add_examples(*parser,
               {"run schema >run.schema.json    # and start a config with: #:schema ./run.schema.json"});
  return {parser, [](const Invocation&) {
            write_stdout(config::key_schema());
            return 0;
          }};
}

}  // namespace run::cli
