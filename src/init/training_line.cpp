#include "init/training_line.hpp"

#include <algorithm>

namespace run::init {
namespace {

// A command that starts a program.
struct Candidate {
  size_t statement = 0;
  size_t command = 0;
  bool in_background = false;
  LaunchLine launch;
  Variables variables;
};

bool has_here_document(const std::string& text) {
  return std::ranges::any_of(plan::shell_words(text),
                             [](const plan::Word& word) { return word.is_operator && word.text == "<<"; });
}

// The lines of a here-document are not commands.
std::vector<plan::Command> commands_of(const std::string& text) {
  std::vector<plan::Command> commands = plan::commands_in(text);
  if (has_here_document(text) && !plan::is_compound(text)) commands.resize(1);
  return commands;
}

std::vector<Candidate> find_candidates(const plan::Statements& statements, Variables variables) {
  std::vector<Candidate> candidates;
  for (size_t index = 0; index < statements.size(); ++index) {
    const std::string& text = statements[index].text;
    const std::vector<plan::Command> commands = commands_of(text);
    const bool always_runs =
        !plan::is_compound(text) && std::ranges::none_of(commands, [](const plan::Command& command) {
          return has({"&&", "&"}, command.separator);
        });
    if (!always_runs) variables.follow(text);
    for (size_t part = 0; part < commands.size(); ++part) {
      if (always_runs && commands[part].words[0].raw == "exit") return candidates;
      LaunchLine launch = read_launch_line(commands[part].words, variables);
      if (launch.likelihood() > 0)
        candidates.push_back({index, part, commands[part].separator == "&", std::move(launch), variables});
      if (always_runs) variables.follow(commands[part].text());
    }
  }
  return candidates;
}

// Reports earlier commands that may be training runs too. They stay in the set-up, which is right for data
// preparation, but not for a second training.
void report_other_trainings(const std::vector<Candidate>& candidates, const Candidate& chosen,
                            const plan::Statements& statements, LineNotes& not_converted) {
  for (const Candidate& other : candidates) {
    if (&other == &chosen) return;
    const LaunchLine& launch = other.launch;
    const bool may_train =
        launch.runs_python || launch.launcher || launch.likelihood() == chosen.launch.likelihood();
    if (!may_train && !other.in_background) continue;
    const plan::Statement& statement = statements[other.statement];
    if (other.statement == chosen.statement && plan::is_compound(statement.text)) continue;
    not_converted.add(
        {statement.line, commands_of(statement.text)[other.command].text()},
        "it stays in setup.job, where run does not watch it; if it trains too, give it a run of its own");
  }
}

}  // namespace

std::optional<DividedScript> divide_at_training(const plan::Statements& statements, Variables variables,
                                                LineNotes& not_converted) {
  const std::vector<Candidate> candidates = find_candidates(statements, std::move(variables));
  if (candidates.empty()) return std::nullopt;
  // If several candidates have the same score, the last one wins.
  const Candidate& chosen = *std::max_element(
      candidates.rbegin(), candidates.rend(),
      [](const auto& a, const auto& b) { return a.launch.likelihood() < b.launch.likelihood(); });
  report_other_trainings(candidates, chosen, statements, not_converted);

  const auto whole = statements.begin() + static_cast<ptrdiff_t>(chosen.statement);
  DividedScript script{{statements.begin(), whole}, *whole, {}, chosen.launch, chosen.variables};
  if (plan::is_compound(whole->text) || has_here_document(whole->text)) {
    not_converted.add(*whole, whole->text.starts_with("for")
                                  ? "only the training command in it was taken; make the loop a [sweep], and "
                                    "its variable a placeholder"
                                  : "only the training command in it was taken");
  } else {
    const std::vector<plan::Command> commands = plan::commands_in(whole->text);
    for (size_t part = 0; part < commands.size(); ++part) {
      const std::string& separator = commands[part].separator;
      const plan::Statement statement{whole->line, commands[part].text() + (separator == "&" ? " &" : ""),
                                      separator == "&&"};
      if (part == chosen.command) script.training = statement;
      if (part != chosen.command) (part < chosen.command ? script.before : script.after).push_back(statement);
    }
  }
  script.after.insert(script.after.end(), whole + 1, statements.end());
  return script;
}

}  // namespace run::init
