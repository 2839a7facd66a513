#include "init/directives.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "plan/options.hpp"

namespace run::init {
namespace {

std::string as_list_item(const WrittenOption& option) {
  return escape_placeholders(join(plan::Option{option.name, option.value}.words(), " "));
}

bool decides_size(const std::string& name) {
  return has({"nodes", "ntasks", "ntasks-per-node", "tasks-per-node", "ntasks-per-gpu", "cpus-per-task"},
             name);
}

std::optional<std::string> time_from(const std::string& text) {
  if (has({"0", "-1", "unlimited", "infinite"}, lower(text))) return "unlimited";
  const auto time = parse_slurm_time(text);
  if (!time) return std::nullopt;
  return *time == Duration::zero() ? "unlimited" : format_duration(*time);
}

std::optional<std::string> size_from(const std::string& text) {
  const std::string size = parse_count(text) > 0 ? text + "M" : text;
  return parse_size(size) ? std::optional(size) : std::nullopt;
}

// The numbers in a value of --array, such as 1-9:2,12%4.
std::optional<Json> array_tasks(const std::string& value) {
  constexpr size_t kMaxArrayTasks = 10'000;
  Json tasks = Json::array();
  for (const std::string& range : split(split(value, '%').front(), ',')) {
    const Strings stepped = split(range, ':');
    const Strings ends = split(stepped.front(), '-');
    const auto first = parse_count(ends.front());
    const auto last = parse_count(ends.back());
    const int64_t stride = stepped.size() > 1 ? parse_count(stepped.back()).value_or(0) : 1;
    if (!first || !last || stride == 0 || std::max(*last, stride) > INT32_MAX) return std::nullopt;
    for (int64_t task = *first; task <= *last && tasks.size() <= kMaxArrayTasks; task += stride)
      tasks.push_back(task);
  }
  if (tasks.empty() || tasks.size() > kMaxArrayTasks) return std::nullopt;
  return tasks;
}

// Splits an #SBATCH line into words. sbatch understands quotes and comments, but not shell operators or
// variables, so those are escaped first. For example, a constraint may contain & and |.
plan::Words directive_words(std::string_view text) {
  std::string escaped;
  char quote = 0;
  for (const char c : text) {
    if (c == quote || (quote == 0 && (c == '"' || c == '\''))) quote = c == quote ? '\0' : c;
    if (quote == 0 && c == '#' && !escaped.ends_with('\\')) break;
    if (quote != '\'' && contains(quote == 0 ? "|&;<>($`~" : "$`", {&c, 1})) escaped += '\\';
    escaped += c;
  }
  return plan::shell_words(escaped);
}

class DirectiveReader {
 public:
  explicit DirectiveReader(ScriptDraft& draft) : draft_(draft) {}

  Directives read(const std::string& script) {
    std::string ignored_because;
    for (const std::string& line : split(script, '\n')) {
      ++line_;
      const std::string text(trim(line));
      if (!text.empty() && !text.starts_with('#'))
        ignored_because = "Slurm ignored it too, since it follows a command";
      if (text.starts_with("#PBS") || text.starts_with("#BSUB")) report(text, "only #SBATCH lines are read");
      if (!text.starts_with(kPrefix)) continue;
      if (has({"hetjob", "packjob"}, trim(text.substr(kPrefix.size()))))
        ignored_because = "a run has only the first part of a heterogeneous job";
      if (!line.starts_with(kPrefix)) {
        report(text, "Slurm ignored it too, since it is indented");
      } else if (!ignored_because.empty()) {
        report(text, ignored_because);
      } else {
        read_line(text);
      }
    }
    if (host_list_ && !directives_.allocation.given("nodes"))
      draft_.not_converted.add(*host_list_,
                               "without --nodes, it set the number of nodes; check resources.nodes");
    return directives_;
  }

 private:
  static constexpr std::string_view kPrefix = "#SBATCH";

  void report(const std::string& text, const std::string& reason) {
    draft_.not_converted.add({line_, text}, reason);
  }

  void read_line(const std::string& text) {
    plan::Words words = directive_words(text.substr(kPrefix.size()));
    const OptionList list = take_options(words, 0, kSlurmOptions, {});
    for (const WrittenOption& option : list.options) take(option);
    if (!words.empty())
      report(text, "init does not know " + words.front().raw +
                       " as an option; add what is missing to slurm.sbatch_args");
  }

  bool take_array(const std::string& value) {
    const auto tasks = array_tasks(value);
    if (!tasks) return false;
    draft_.set("sweep.params.task", *tasks,
               fmt::format("one run for each value; ${} replaces $SLURM_ARRAY_TASK_ID", kTaskVariable));
    draft_.set("env.SLURM_ARRAY_TASK_ID", "{params.task}", "for a program that reads it");
    if (const auto most = parse_count(split(value, '%').back()); contains(value, "%") && most > 0)
      draft_.set("slurm.max_parallel", most.value_or(1));
    return directives_.is_array = true;
  }

  // Returns whether keys in [resources] replace the option.
  bool take_count(const WrittenOption& option) {
    Allocation& allocation = directives_.allocation;
    const std::string value = option.value.value_or("");
    if (allocation.take(option.name, value)) return option.name != "cpus-per-gpu";
    if (decides_size(option.name)) {
      const Strings ends = split(value, '-');
      const bool is_one_number = allocation.take(option.name, ends.front()) && ends.front() == ends.back();
      if (!is_one_number) report(option.text, "a run has one fixed size; see [resources]");
      return true;
    }
    // A list such as gpu:4,nvme:100 goes to Slurm as it is, and its GPUs still count.
    const auto counts_gpus = [&](const std::string& item) { return allocation.take(option.name, item); };
    const bool is_counted =
        option.name == "gres" && std::ranges::count_if(split(value, ','), counts_gpus) == 1;
    const bool may_count = option.name.starts_with("gpus") ||
                           has({"tres-per-task", "ntasks-per-socket", "nodefile"}, option.name) ||
                           (option.name == "gres" && contains(value, "gpu"));
    if (may_count && !is_counted)
      report(option.text, "Slurm still gets it, but [resources] does not count it; check the numbers there");
    return false;
  }

  void take(const WrittenOption& option) {
    const std::string& name = option.name;
    const std::string value = option.value.value_or("");
    const auto set_if_valid = [&](const std::string& key, const std::optional<std::string>& read) {
      read ? draft_.set(key, *read) : report(option.text, "its value is not understood; see " + key);
    };
    if (take_count(option) || (name == "array" && take_array(value))) return;
    if (name == "nodelist" && contains_any(value, {",", "[", "/"})) host_list_ = {line_, option.text};
    if (name == "job-name") return draft_.set("run.name", to_run_name(value));
    if (name == "time") return set_if_valid("resources.time", time_from(value));
    if (name == "mem") return set_if_valid("resources.memory", size_from(value));
    if (name == "mem-per-gpu") return set_if_valid("resources.memory_per_gpu", size_from(value));
    if (has({"partition", "account", "qos", "constraint", "reservation", "nodelist", "exclude"}, name))
      return draft_.set("slurm." + name, value);
    if (name == "chdir") {
      directives_.folder = {line_, value};
    } else if (name == "signal") {
      directives_.signal = {line_, value};
    } else if (name == "requeue") {
      directives_.requeue_line = line_;
    } else if (has({"output", "error", "open-mode"}, name)) {
      draft_.not_needed.add({line_, option.text}, "logs go to the run folder");
    } else if (has({"array", "wrap", "wait", "quiet", "test-only", "input"}, name)) {
      report(option.text, "run cannot work with it");
    } else {
      directives_.is_exclusive |= name == "exclusive";
      draft_.append("slurm.sbatch_args", as_list_item(option));
    }
  }

  ScriptDraft& draft_;
  Directives directives_;
  std::optional<plan::Statement> host_list_;  // a --nodelist that may name several hosts
  size_t line_ = 0;
};

}  // namespace

Directives convert_directives(const std::string& script, ScriptDraft& draft) {
  return DirectiveReader(draft).read(script);
}

Allocation convert_srun_options(const OptionList& srun, size_t line, ScriptDraft& draft) {
  Allocation step;
  for (const WrittenOption& option : srun.options) {
    const plan::Statement part{line, "srun " + option.text};
    const std::string value = option.value.value_or("");
    const bool is_count = step.take(option.name, value);
    if (has({"output", "error", "open-mode", "label", "kill-on-bad-exit", "wait", "jobid"}, option.name) ||
        (option.name == "export" && upper(value) == "ALL")) {
      draft.not_needed.add(part, "run handles logs, variables and failed tasks");
    } else if (option.has_unknown_value) {
      draft.not_converted.add(part,
                              fmt::format("its value is known only in the job; write it out in {}",
                                          decides_size(option.name) ? "[resources]" : "slurm.srun_args"));
    } else if (decides_size(option.name)) {
      if (!is_count) draft.not_converted.add(part, "a run has one fixed size; see [resources]");
    } else if (option.name == "chdir") {
      draft.not_converted.add(part, "put a cd into setup.rank");
    } else if (has({"multi-prog", "pty", "input", "het-group", "relative", "nodelist", "exclude"},
                   option.name) ||
               (option.name == "export" && !value.starts_with("ALL,"))) {
      draft.not_converted.add(part, "run cannot work with it");
    } else {
      draft.append("slurm.srun_args", as_list_item(option));
    }
  }
  if (srun.unclear_word) {
    draft.not_converted.add(
        {line, "srun " + *srun.unclear_word},
        "init cannot tell where srun's options end; move those that run.command still has to "
        "slurm.srun_args or [resources]");
  }
  return step;
}

}  // namespace run::init
