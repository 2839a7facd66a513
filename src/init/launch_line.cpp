#include "init/launch_line.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace run::init {
namespace {

constexpr int kMaxShellDepth = 3;

// Removes the redirections and everything from the first other operator on, and returns them. Arguments after
// a redirection, as in `train >log --fast`, stay in `words`.
plan::Words take_rest(plan::Words& words) {
  plan::Words command;
  plan::Words rest;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->is_operator) {
      command.push_back(*word);
    } else if (contains_any(word->text, {"<", ">"}) && word + 1 != words.end()) {
      rest.insert(rest.end(), {*word, *(word + 1)});
      ++word;
    } else {
      rest.insert(rest.end(), word, words.end());
      break;
    }
  }
  words = std::move(command);
  return rest;
}

// The text that is passed to `bash -c`. The job script's own shell expands parts of it first. Each such
// expansion whose value is unknown is replaced by a numbered variable, so that it can be restored later.
class ShellArgument {
 public:
  ShellArgument(const plan::Word& word, const Variables& variables) {
    for (const plan::Piece& piece : variables.fill_in(word.raw)) {
      text_ += piece.is_expansion ? marker(outer_.size()) : piece.text;
      if (piece.is_expansion) outer_.push_back(piece.text);
    }
  }

  const std::string& text() const { return text_; }

  static bool has_outer_expansion(const std::string& text) { return contains(text, kMarkerPrefix); }

  std::string restore(std::string text, const std::string& escape = "") const {
    for (size_t i = 0; i < outer_.size(); ++i) text = replace_all(text, escape + marker(i), outer_[i]);
    return text;
  }

  // Quotes the text as the argument of `bash -c`.
  plan::Word quote(const std::string& text) const {
    if (!has_outer_expansion(text)) return plan::shell_words(shell_quote(text)).front();
    const std::string escaped = plan::backslash_escaped(text, "$`\\\"");
    return plan::shell_words('"' + restore(escaped, "\\") + '"').front();
  }

 private:
  static constexpr const char* kMarkerPrefix = "RUN_OUTER_";
  static std::string marker(size_t number) { return fmt::format("${{{}{}}}", kMarkerPrefix, number); }

  std::string text_;
  Strings outer_;
};

// Whether the command has the same effect when it runs in each rank instead of once on each node.
bool only_prepares_shell(const plan::Command& command) {
  const std::string text = command.text();
  const bool sets_rank = std::ranges::any_of(variables_set(text), is_rank_or_size_variable);
  return !sets_rank && std::ranges::none_of(command.words, &plan::Word::is_operator) &&
         (assignment_in(text) || contains(text, "conda activate") || contains(text, "mamba activate") ||
          plan::calls(text, {"source", ".", "export", "unset", "cd", "module", "set", "ulimit", "echo"}));
}

// The commands inside a `bash -c`. The one that most likely starts the training is parsed as a launch line.
struct InnerScript {
  std::vector<plan::Command> commands;
  size_t index = 0;
  LaunchLine line;

  InnerScript(const std::string& text, Variables variables, int depth) : commands(plan::commands_in(text)) {
    for (size_t i = 0; i < commands.size(); ++i) {
      LaunchLine candidate = read_launch_line(commands[i].words, variables, depth + 1);
      if (candidate.likelihood() >= line.likelihood())
        std::tie(index, line) = std::tuple(i, std::move(candidate));
      variables.follow(commands[i].text());
    }
  }

  // Returns the reason why the script cannot run once for each rank, or "" if it can.
  std::string per_rank_problem() const {
    for (size_t i = 0; i < commands.size(); ++i) {
      if (i != index && !only_prepares_shell(commands[i]))
        return "`" + commands[i].text() + "` would then run once for each rank";
    }
    return line.rest.empty() ? "" : "`" + plan::shell_text(line.rest) + "` would then apply to each rank";
  }

  std::string text() const {
    Strings parts;
    for (size_t i = 0; i < commands.size(); ++i) {
      parts.push_back(plan::shell_text(i == index ? line.command : commands[i].words));
      if (i == index && !line.rest.empty()) parts.push_back(plan::shell_text(line.rest));
      if (i + 1 < commands.size() || commands[i].separator == "&") parts.push_back(commands[i].separator);
    }
    return join(parts, " ");
  }
};

// Whether the words from this one on are like `bash -c TEXT`, `bash -l -c TEXT` or `eval TEXT`.
bool starts_shell(const plan::Words& words, size_t at) {
  const std::string name = plan::program_name(words[at].text);
  const size_t last = words.size() - 1;
  if (name == "eval" && at + 1 == last) return true;
  const bool has_flag =
      at + 2 <= last && words[last - 1].text.starts_with('-') && words[last - 1].text.ends_with('c');
  return has({"bash", "sh"}, name) && has_flag;
}

// Parses the `bash -c` or `eval` at index `at`. Its script is the last word of the command.
void read_shell(LaunchLine& line, size_t at, const Variables& variables, int depth) {
  plan::Words& words = line.command;
  const ShellArgument argument(words.back(), variables);
  InnerScript inner(argument.text(), variables, depth);
  line.is_in_shell = true;
  line.runs_python = inner.line.runs_python;
  line.launcher = inner.line.launcher;
  if (inner.commands.empty()) return;

  const bool is_plain = at == 0 && (words.size() == 2 || (words.size() == 3 && words[1].text == "-c"));
  const bool can_unwrap = is_plain && inner.commands.size() == 1 && inner.commands[0].separator != "&" &&
                          !plan::is_compound(argument.text()) &&
                          !ShellArgument::has_outer_expansion(inner.text());
  if (line.launcher) {
    std::string& reason = line.launcher->kept_because;
    if (reason.empty())
      reason = wrapper_problem({words.begin(), words.begin() + static_cast<ptrdiff_t>(at)}, variables);
    if (reason.empty() && !can_unwrap) reason = inner.per_rank_problem();
    if (reason.empty() && inner.line.srun && !can_unwrap) reason = "srun starts it from inside a shell";
    reason = argument.restore(reason);
    for (WrittenOption& option : line.launcher->options.options) option.text = argument.restore(option.text);
    if (line.launcher->is_kept()) return;
  }
  if (can_unwrap && !(line.srun && inner.line.srun)) {
    line.was_in_shell = !inner.line.srun;
    line.is_in_shell = inner.line.is_in_shell;
    line.program = inner.line.program;
    if (inner.line.srun) line.srun = inner.line.srun;
    line.rest.insert(line.rest.begin(), inner.line.rest.begin(), inner.line.rest.end());
    words = inner.line.command;
  } else if (line.launcher) {
    words.back() = argument.quote(inner.text());
  }
}

// Removes srun and its options from the command, and returns the index of the program.
size_t take_srun(LaunchLine& line, const Variables& variables) {
  plan::Words& words = line.command;
  size_t at = 0;
  for (expand_lists(words, at, variables); at < words.size(); expand_lists(words, at, variables)) {
    const std::string name = variables.value_of(words[at]).value_or("");
    const bool has_options = at + 1 < words.size() && words[at + 1].text.starts_with('-');
    const bool is_srun = plan::program_name(name) == "srun" && !line.srun;
    if (assigned_in(words[at])) {
      ++at;
    } else if (is_srun || (has({"time", "exec", "nohup"}, name) && !has_options)) {
      words.erase(words.begin() + static_cast<ptrdiff_t>(at));
      if (is_srun) line.srun = take_options(words, at, kSlurmOptions, variables);
    } else {
      break;
    }
  }
  return at;
}

std::string expand_known(const plan::Word& word, const Variables& variables) {
  std::string text;
  for (const plan::Piece& piece : variables.fill_in(word.raw)) text += piece.text;
  return text;
}

}  // namespace

LaunchLine read_launch_line(plan::Words words, const Variables& variables, int depth) {
  LaunchLine line;
  line.rest = take_rest(words);
  line.command = std::move(words);
  const size_t first = take_srun(line, variables);
  if (first == line.command.size()) return line;
  line.program = expand_known(line.command[first], variables);
  if (has({"echo", "printf", "which", "export", "module", "source", ".", "pip", "pip3", "type"},
          line.program)) {
    line.program.clear();
    return line;
  }
  // Wrappers such as `apptainer exec` may come before the launcher. The search ends at the training script,
  // because the words after it are its arguments.
  for (size_t at = first; at < line.command.size(); expand_lists(line.command, ++at, variables)) {
    if (depth < kMaxShellDepth && starts_shell(line.command, at)) {
      read_shell(line, at, variables, depth);
      break;
    }
    line.launcher = take_launcher(line.command, at, variables);
    const std::string text = expand_known(line.command[at], variables);
    line.runs_python = plan::is_python(text);
    if (line.launcher || line.runs_python || text.ends_with(".py") || text.ends_with(".sh")) break;
  }
  return line;
}

int LaunchLine::likelihood() const {
  if (program.empty()) return 0;
  // Scripts often start these on each node, before or after the training.
  if (has({"hostname", "nvidia-smi", "rocm-smi", "mkdir", "cp", "tar", "rsync", "rm", "ls", "date"}, program))
    return srun ? 1 : 0;
  const std::string text = plan::shell_text(command);
  const bool is_tool = plan::has_word(command, {"pip", "venv", "--version", "-V"}) ||
                       (command.size() > 1 && plan::is_python(program) && command[1].text == "-c");
  // A launcher scores more than all other evidence together. Between similar lines, the word "train" decides.
  const int kind = (launcher && !is_tool ? 8 : 0) + (srun ? 3 : 0) + (runs_python && !is_tool ? 2 : 0) +
                   (program.starts_with("./") ? 1 : 0);
  return kind + (kind > 0 && contains(text, "train") ? 2 : 0);
}

}  // namespace run::init
