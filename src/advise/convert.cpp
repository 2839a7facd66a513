#include "advise/convert.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "advise/request.hpp"
#include "base/error.hpp"

namespace run::advise {
namespace {

// A statement that is only NAME=value, perhaps after export.
struct Assignment {
  std::string name;
  Word word;
  bool exported = false;

  std::string value() const { return word.text.substr(name.size() + 1); }
  bool is_array() const { return word.raw.substr(name.size() + 1).starts_with('('); }
};

std::optional<Assignment> assignment_in(const std::string& statement) {
  const Words words = shell_words(statement);
  const bool exported = words.size() == 2 && words.front().text == "export";
  const auto name = words.size() == 1 || exported ? assigned_in(words.back()) : std::nullopt;
  return name ? std::optional(Assignment{*name, words.back(), exported}) : std::nullopt;
}

// The commands of a statement: what stands between its ;, && and line breaks, less the keywords.
std::vector<Words> commands_in(const std::string& statement) {
  std::vector<Words> commands(1);
  for (const Word& word : shell_words(statement)) {
    if (word.is_operator && has({";", "&&", "||", "&", ";;"}, word.text)) {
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

std::string first_line_of(const std::string& text) {
  constexpr size_t kLongest = 80;
  const std::string line = text.substr(0, std::min(kLongest, text.find('\n')));
  return printable(line) + (line.size() < text.size() ? " ..." : "");
}

bool is_requeue_hack(const std::string& text) {
  return contains(text, "scontrol requeue") || (contains(text, "sbatch ") && contains(text, "$0"));
}

class Converter {
 public:
  Converter(const std::string& script, const std::filesystem::path& file, std::filesystem::path cwd)
      : file_(file), cwd_(std::move(cwd)), request_(draft_, leftovers_) {
    draft_.set("run.name", name_like(file.stem().string()));
    request_.read_directives(script);
    statements_ = shell_statements(
        request_.is_array() ? replace_all(script, "SLURM_ARRAY_TASK_ID", "TASK") : script, file);
  }

  Conversion convert() {
    const size_t index = find_launch();
    request_.read_launch(launch_, statements_[index].line, variables_);
    write_command(statements_[index].line);
    for (const Statement& later : statements_ | std::views::drop(index + 1)) leave_behind(later);
    for (size_t earlier = index; earlier-- > 0;) place(statements_[earlier]);
    if (const auto& folder = request_.folder())
      change_folder("cd " + shell_quote(*folder), {.text = *folder});
    if (request_.is_array()) job_.emplace_back("export TASK={params.task}");
    if (changes_folder_) rank_.emplace_back(R"(cd "$WORK_DIR")");
    for (const std::string& line : job_ | std::views::reverse) draft_.append("setup.job", line);
    for (const std::string& line : rank_ | std::views::reverse) draft_.append("setup.rank", line);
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

  void skip(const Statement& statement, const char* why) {
    leftovers_.not_needed.emplace(statement.line, fmt::format("{} ({})", first_line_of(statement.text), why));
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
      leftovers_.not_converted.emplace(
          whole.line, first_line_of(whole.text) + " (only the training command in it was taken)");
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
    for_ranks_ = shell_text(words);
    Strings texts;
    for (const Word& word : words) texts.push_back(word.text);
    const bool plain = std::ranges::all_of(words, &Word::literal) && !assigned_in(words.front());
    draft_.set("run.command", plain ? Json(texts) : Json(for_ranks_));
    if (std::ranges::any_of(
            texts, [](const std::string& text) { return has({"$@", "$*", "$1", "${1}", "${@}"}, text); }))
      leftovers_.not_converted.emplace(
          line, "the script's own arguments (put them in [params], and use {params.NAME})");
    if (!launch_.rest.empty()) {
      const bool only_logs = launch_.rest.front().text != "<" && (!contains(shell_text(launch_.rest), "|") ||
                                                                  contains(shell_text(launch_.rest), "tee"));
      (only_logs ? leftovers_.not_needed : leftovers_.not_converted)
          .emplace(line, shell_text(launch_.rest) + " (output goes to the run folder)");
    }
    const auto option = std::ranges::find_if(
        texts, [](const std::string& text) { return text.starts_with("--") && contains(text, "resume"); });
    if (option != texts.end()) resume_option_ = split(*option, '=').front();
  }

  void leave_behind(const Statement& statement) {
    const std::string program = shell_words(statement.text).front().text;
    if (is_requeue_hack(statement.text)) {
      requeues_itself_ = true;
      skip(statement, "run requeues a resumable program");
    } else if (has({"wait", "exit", "echo", "date"}, program) || contains(statement.text, "=$!") ||
               contains(statement.text, "=$?")) {
      skip(statement, "run watches the program, and records its end");
    } else {
      leftovers_.not_converted.emplace(
          statement.line, first_line_of(statement.text) +
                              " (it follows the training: use notify.command, or a second run with --after)");
    }
  }

  bool is_used_later(const std::string& name) const {
    return uses_variable(for_ranks_, name) ||
           std::ranges::any_of(job_, [&](const std::string& line) { return uses_variable(line, name); });
  }

  // These go through the script backwards, so that they know what is used later.
  void place(const Statement& statement) {
    const std::string& text = statement.text;
    const Words words = shell_words(text);
    const std::string& program = words.front().text;
    const bool simple = std::ranges::none_of(words, &Word::is_operator);
    if (is_requeue_hack(text) || (program == "trap" && !contains(text, "EXIT"))) {
      requeues_itself_ |= is_requeue_hack(text);
      return skip(statement, "run stops and requeues a resumable program");
    }
    if (program == "trap") {
      leftovers_.not_converted.emplace(
          statement.line, first_line_of(text) + " (use notify.command for what is to follow the run)");
      return;
    }
    if (const auto assignment = assignment_in(text)) return place_assignment(statement, *assignment);
    if (program == "set" && simple) return skip(statement, "a line of set-up that fails ends the run");
    if (program == "echo" && simple && contains(text, "$")) return skip(statement, "it only prints");
    if (program == "cd" && words.size() >= 2 && (simple || (words.size() > 2 && words[2].text == "||"))) {
      if (!change_folder(shell_text({words[0], words[1]}), words[1]))
        skip(statement, "the program starts in the folder that you submit from");
      return;
    }
    // What it sets must reach the ranks.
    const auto sets = [&](const Word& word) {
      return assigned_in(word) && uses_variable(for_ranks_, assigned_in(word).value_or(""));
    };
    for (const Word& word : words) {
      const std::string line = "export " + assigned_in(word).value_or("");
      if (sets(word) && !contains(text, line) && !has(job_, line)) job_.push_back(line);
    }
    job_.push_back(text);
  }

  void place_assignment(const Statement& statement, const Assignment& assignment) {
    const std::string& name = assignment.name;
    const bool by_run = has(
        {"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK", "LOCAL_RANK", "NODE_RANK", "LOCAL_WORLD_SIZE"},
        name);
    if (by_run) return skip(statement, "run sets it");
    const bool in_launcher = contains(assignment.value(), "torchrun") || contains(assignment.value(), "--");
    if (!is_used_later(name) &&
        (!assignment.exported || (in_launcher && has({"LAUNCHER", "CMD", "SCRIPT_ARGS"}, name))))
      return skip(statement, "nothing uses it any more");
    const bool for_libraries =
        std::ranges::any_of(Strings{"NCCL_", "GLOO_", "TORCH_", "OMP_", "FI_", "PYTORCH_", "WANDB_"},
                            [&](const std::string& start) { return name.starts_with(start); });
    if (for_libraries && assignment.exported && assignment.word.literal && !is_used_later(name) &&
        !has(in_env_, name)) {
      in_env_.push_back(name);
      return draft_.set("env." + name, assignment.value());
    }
    const bool ranks_use_it = uses_variable(for_ranks_, name);
    if (assignment.is_array() && ranks_use_it) {  // bash cannot export one
      for_ranks_ += "\n" + statement.text;
      rank_.push_back(statement.text);
    }
    if (assignment.is_array() &&
        std::ranges::none_of(job_, [&](const std::string& line) { return uses_variable(line, name); }))
      return;
    job_.push_back((ranks_use_it && !assignment.exported && !assignment.is_array() ? "export " : "") +
                   statement.text);
  }

  // False if it leads nowhere else.
  bool change_folder(const std::string& command, const Word& folder) {
    const bool stays = variable_in(folder.text) == "SLURM_SUBMIT_DIR" ||
                       (folder.literal && (cwd_ / folder.text / "").lexically_normal() == cwd_ / "");
    if (stays) return false;
    job_.push_back(fmt::format(R"(builtin {} && export WORK_DIR="$PWD")", command));
    return changes_folder_ = true;
  }

  void write_recovery() {
    if (!requeues_itself_ && !request_.is_requeued()) return draft_.suggest_recovery(resume_option_);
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
  Variables variables_;    // as they stand at the launch
  std::string for_ranks_;  // all the bash that runs in a rank
  Strings job_;            // the lines of set-up, last first
  Strings rank_;
  Strings in_env_;
  std::string resume_option_ = "--resume";
  bool requeues_itself_ = false;
  bool changes_folder_ = false;
};

}  // namespace

Conversion convert_script(const std::string& script, const std::filesystem::path& file,
                          const std::filesystem::path& cwd) {
  return Converter(script, file, cwd).convert();
}

}  // namespace run::advise
