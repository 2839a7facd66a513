#include "advise/convert.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "advise/request.hpp"
#include "advise/set_up.hpp"
#include "base/error.hpp"

namespace run::advise {
namespace {

// The commands of a statement: what stands between its ;, && and line breaks, less the keywords.
std::vector<Words> commands_in(const std::string& statement) {
  std::vector<Words> commands(1);
  for (const Word& word : shell_words(statement)) {
    if (word.is_operator && has({";", "&&", "&", ";;"}, word.text)) {
      if (word.text == "&" && !commands.back().empty()) commands.back().push_back(word);
      commands.emplace_back();
    } else if (!commands.back().empty() ||
               !has({"if", "then", "else", "while", "until", "do", "!", "{"}, word.raw)) {
      commands.back().push_back(word);
    }
  }
  std::erase_if(commands, [](const Words& words) { return words.empty(); });
  return commands;
}

bool is_compound(const std::string& statement) {
  const Words words = shell_words(statement);
  return has({"if", "for", "while", "until", "case", "function", "{"}, words.front().raw) ||
         words.front().raw.ends_with("()") || (words.size() > 1 && words[1].raw == "()");
}

class Converter {
 public:
  Converter(const std::string& script, const std::filesystem::path& file, std::filesystem::path cwd)
      : file_(file), cwd_(std::move(cwd)), request_(draft_, leftovers_) {
    draft_.set("run.name", name_like(file.stem().string()));
    request_.read_directives(script);
    statements_ = shell_statements(
        request_.is_array() ? replace_all(script, "SLURM_ARRAY_TASK_ID", kTaskVariable) : script, file);
  }

  Conversion convert() {
    const size_t index = find_launch();
    request_.read_launch(launch_, statements_[index].line, variables_);
    write_command(statements_[index].line);
    for (const Statement& later : statements_ | std::views::drop(index + 1)) leave_behind(later);
    SetUp set_up(draft_, leftovers_, shell_text(launch_.command), cwd_);
    for (size_t earlier = index; earlier-- > 0;) set_up.add_before(statements_[earlier]);
    if (const auto& folder = request_.folder()) set_up.add_before({1, "cd " + shell_quote(*folder)});
    if (request_.is_array()) set_up.add_before({1, fmt::format("export {}={{params.task}}", kTaskVariable)});
    set_up.write();
    write_recovery();
    Conversion result{"", listed(leftovers_.not_converted), listed(leftovers_.not_needed)};
    draft_.remark("", fmt::format("From {}. Check this with `run doctor`, and start it with `run submit`.",
                                  file_.filename().string()));
    if (!result.not_converted.empty())
      draft_.remark("", "Not converted:\n  " + join(result.not_converted, "\n  "));
    result.config = draft_.toml();
    return result;
  }

 private:
  static Strings listed(const std::multimap<size_t, std::string>& lines) {
    Strings list;
    for (const auto& [line, text] : lines) list.push_back(fmt::format("line {}: {}", line, text));
    return list;
  }

  // Makes the likeliest command a statement of its own, and returns its index.
  size_t find_launch() {
    std::optional<std::pair<size_t, size_t>> best;
    Variables variables;
    for (size_t index = 0; index < statements_.size(); ++index) {
      if (const auto assignment = assignment_in(statements_[index].text)) {
        variables[assignment->name] = assignment->is_array() ? "" : assignment->value();
        continue;
      }
      const std::vector<Words> commands = commands_in(statements_[index].text);
      for (size_t part = 0; part < commands.size(); ++part) {
        LaunchLine line = read_launch_line(commands[part], variables);
        if (line.likelihood() == 0 || (best && line.likelihood() < launch_.likelihood())) continue;
        std::tie(best, launch_, variables_) = std::tuple(std::pair(index, part), std::move(line), variables);
      }
    }
    if (!best) {
      throw UsageError(file_.string() + " has no line that starts a program with srun, torchrun or python",
                       "put srun before the line that trains, or start from `run init`");
    }
    const auto [index, part] = *best;
    const Statement whole = statements_[index];
    if (is_compound(whole.text)) {
      leftovers_.give_up(whole, whole.text.starts_with("for")
                                    ? "only the training command in it was taken; make the loop a [sweep], "
                                      "and its variable a placeholder"
                                    : "only the training command in it was taken");
      return index;
    }
    std::vector<Statement> parts;
    for (const Words& command : commands_in(whole.text)) parts.push_back({whole.line, shell_text(command)});
    const auto place = statements_.erase(statements_.begin() + static_cast<ptrdiff_t>(index));
    statements_.insert(place, parts.begin(), parts.end());
    return index + part;
  }

  void write_command(size_t line) {
    const Words& words = launch_.command;
    const std::string text = shell_text(words);
    Strings texts;
    for (const Word& word : words) texts.push_back(word.text);
    const bool plain = std::ranges::all_of(words, &Word::literal) && !assigned_in(words.front());
    draft_.set("run.command", plain ? Json(texts) : Json(text));
    leftovers_.check_arguments({line, text});
    if (launch_.launcher.empty() && (contains(text, "torchrun ") || contains(text, "accelerate launch"))) {
      leftovers_.not_converted.emplace(
          line, "the launcher inside the command's quotes (take it out, and set resources.ranks_per_node)");
    }
    if (!launch_.rest.empty() && launch_.rest.front().text == "||") {
      leftovers_.not_needed.emplace(line, shell_text(launch_.rest) + " (run sees to a program that fails)");
    } else if (!launch_.rest.empty() && launch_.rest.front().text != "&") {
      const bool only_logs = launch_.rest.front().text != "<" && (!contains(shell_text(launch_.rest), "|") ||
                                                                  contains(shell_text(launch_.rest), "tee"));
      (only_logs ? leftovers_.not_needed : leftovers_.not_converted)
          .emplace(line, shell_text(launch_.rest) + " (output goes to the run folder)");
    }
    for (const std::string& word : texts) {
      const std::string option = word.starts_with("--") ? split(word, '=').front() : "";
      if (contains(option, "resume")) resume_option_ = option;
      const auto mentions = [&](const char* part) { return contains(option, part); };
      const bool is_place = mentions("dir") || mentions("path") || option == "--out" || option == "--output";
      if (is_place && !mentions("resume") &&
          (mentions("out") || mentions("save") || mentions("ckpt") || mentions("checkpoint")))
        output_option_ = option;
    }
  }

  void leave_behind(const Statement& statement) {
    const std::string program = shell_words(statement.text).front().text;
    if (is_requeue_hack(statement.text)) {
      leftovers_.skip(statement, "run requeues a resumable program");
    } else if (has({"wait", "exit", "echo", "date"}, program) || contains(statement.text, "=$!") ||
               contains(statement.text, "=$?")) {
      leftovers_.skip(statement, "run watches the program, and records its end");
    } else {
      leftovers_.give_up(statement,
                         "it follows the training: use notify.command, or a second run with --after");
    }
  }

  void write_recovery() {
    const bool requeues_itself = std::ranges::any_of(statements_, is_requeue_hack, &Statement::text);
    if (!requeues_itself && !request_.is_requeued())
      return draft_.suggest_recovery(resume_option_, output_option_);
    draft_.set("recovery.restart", true, "the script was requeued, so the program finds its own checkpoints");
    draft_.suggest("recovery.stop_signal", "USR1", "if it saves on that, and not on TERM");
  }

  std::filesystem::path file_;
  std::filesystem::path cwd_;
  Draft draft_;
  Leftovers leftovers_;
  Request request_;
  std::vector<Statement> statements_;
  LaunchLine launch_;
  Variables variables_;  // as they stand at the launch
  std::string resume_option_ = "--resume";
  std::string output_option_;
};

}  // namespace

Conversion convert_script(const std::string& script, const std::filesystem::path& file,
                          const std::filesystem::path& cwd) {
  return Converter(script, file, cwd).convert();
}

}  // namespace run::advise
