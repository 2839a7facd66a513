#include "advise/launch_line.hpp"

#include <algorithm>

namespace run::advise {
namespace {

// Options whose value may be the next word. Any other of srun's has it after an =, or has none.
bool srun_takes_value(const std::string& name) {
  return has({"nodes",
              "ntasks",
              "ntasks-per-node",
              "cpus-per-task",
              "gpus",
              "gpus-per-node",
              "gpus-per-task",
              "gres",
              "time",
              "mem",
              "mem-per-cpu",
              "mem-per-gpu",
              "partition",
              "account",
              "job-name",
              "jobid",
              "output",
              "error",
              "nodelist",
              "exclude",
              "constraint",
              "chdir",
              "cpu-bind",
              "cpu_bind",
              "gpu-bind",
              "distribution",
              "mpi",
              "export",
              "wait",
              "hint",
              "environment",
              "container-image",
              "container-mounts",
              "container-workdir",
              "container-name",
              "-m",
              "-W"},
             name);
}

bool launcher_takes_value(const std::string& name) {
  return !has({"standalone", "no-python", "run-path", "module", "-m", "use-env", "multi-gpu", "use-deepspeed",
               "use-fsdp", "cpu", "same-network", "no-local-rank", "no-ssh", "debug", "virtual-local-rank",
               "allow-run-as-root", "oversubscribe"},
              name);
}

std::string program_in(const Word& word) { return word.text.substr(word.text.rfind('/') + 1); }

bool starts_option(const Word& word) {
  return !word.is_operator && word.text.size() > 1 && word.text.starts_with('-');
}

template <typename Read, typename TakesValue>
plan::Options take_options(Words& words, size_t at, const Read& read, const TakesValue& takes_value) {
  plan::Options options;
  const auto take = [&] {
    std::string text = words[at].text;
    words.erase(words.begin() + static_cast<ptrdiff_t>(at));
    return text;
  };
  while (at < words.size() && starts_option(words[at])) {
    const std::string text = take();
    if (text == "--") break;
    plan::Option& option = options.emplace_back(read(text));
    if (!option.value && takes_value(option.name) && at < words.size()) option.value = take();
  }
  return options;
}

plan::Option read_launcher_option(const std::string& text) {
  plan::Option option = text.starts_with("--") ? plan::read_option(text) : plan::Option{text};
  std::ranges::replace(option.name, '_', '-');
  return option;
}

Words with_variables_opened(const Words& words, const Variables& variables, int depth = 3) {
  Words opened;
  for (const Word& word : words) {
    const auto found = variables.find(variable_in(word.raw).value_or(""));
    const Words inner = found != variables.end() ? shell_words(found->second) : Words();
    const bool is_part =
        inner.size() > 1 || (inner.size() == 1 && (inner[0].text == "torchrun" || is_python(inner[0].text)));
    if (!is_part) opened.push_back(word);
    for (const Word& part : inner) {
      if (is_part && part.raw != "\n") opened.push_back(part);
    }
  }
  return depth > 1 ? with_variables_opened(opened, variables, depth - 1) : opened;
}

// The launcher that starts at this word, and how many words name it.
std::pair<std::string, size_t> launcher_at(const Words& words, size_t at) {
  const std::string name = program_in(words[at]);
  const auto text = [&](size_t index) { return index < words.size() ? words[index].text : ""; };
  if (name.starts_with("torchrun") || has({"deepspeed", "mpirun", "mpiexec"}, name)) return {name, 1};
  if (name == "accelerate" && text(at + 1) == "launch") return {"accelerate launch", 2};
  const size_t flags = text(at + 1) == "-u" ? 1 : 0;
  const std::string module = is_python(name) && text(at + flags + 1) == "-m" ? text(at + flags + 2) : "";
  return has({"torch.distributed.run", "torch.distributed.launch"}, module)
             ? std::pair(module, flags + 3)
             : std::pair(std::string(), size_t{0});
}

void take_launcher(LaunchLine& line) {
  Words& words = line.command;
  for (size_t at = 0; at < words.size() && !words[at].text.ends_with(".py"); ++at) {
    const auto [name, length] = launcher_at(words, at);
    if (length == 0) continue;
    // The Python that stands beside the launcher.
    Word python = words[at];
    if (!is_python(python.text)) {
      python.raw = replace_all(python.raw, program_in(python), "python");
      python.text = shell_words(python.raw).front().text;
    }
    const auto place = [&] { return words.begin() + static_cast<ptrdiff_t>(at); };
    words.erase(place(), place() + static_cast<ptrdiff_t>(length));
    line.launcher = name;
    line.launcher_options = take_options(words, at, read_launcher_option, launcher_takes_value);
    bool needs_python = !name.starts_with("mpi");
    for (const plan::Option& option : line.launcher_options) {
      if (has({"nproc-per-node", "num-gpus"}, option.name)) line.processes = option.value;
      if (has({"-m", "module"}, option.name)) words.insert(place(), {"-m", "-m"});
      needs_python = needs_python && option.name != "no-python";
    }
    if (needs_python) words.insert(place(), python);
    return;
  }
}

}  // namespace

std::optional<std::string> variable_in(std::string_view word) {
  if (!word.starts_with('$')) return std::nullopt;
  const std::string_view name =
      word.starts_with("${") && word.ends_with('}') ? word.substr(2, word.size() - 3) : word.substr(1);
  return !name.empty() && std::ranges::all_of(name, is_word_char) ? std::optional(std::string(name))
                                                                  : std::nullopt;
}

std::optional<std::string> assigned_in(const Word& word) {
  const std::string name = word.raw.substr(0, word.raw.find('='));
  const bool is_name = !name.empty() && name != word.raw && std::ranges::all_of(name, is_word_char);
  return is_name ? std::optional(name) : std::nullopt;
}

int LaunchLine::likelihood() const {
  const auto last_command = std::find_if(command.rbegin(), command.rend(), [](const Word& word) {
                              return word.is_operator && has({";", "&&"}, word.text);
                            }).base();
  const auto program =
      std::find_if(last_command, command.end(), [](const Word& word) { return !assigned_in(word); });
  if (program == command.end() ||
      has({"echo", "printf", "which", "export", "module", "source", "."}, program->text))
    return 0;
  const auto any = [&](const auto& test) {
    return std::ranges::any_of(command, [&](const Word& word) { return test(word.text); });
  };
  const bool python = any(is_python) && !any([](const std::string& text) {
                        return has({"-c", "pip", "venv", "--version"}, text);
                      });
  const int kind = (launcher.empty() ? 0 : 8) + (has_srun ? 3 : 0) + (python ? 2 : 0) +
                   (program->text.starts_with("./") ? 1 : 0);
  return kind + (kind > 0 && any([](const std::string& text) { return contains(text, "train"); }) ? 2 : 0);
}

LaunchLine read_launch_line(Words words, const Variables& variables) {
  LaunchLine line;
  words = with_variables_opened(words, variables);
  const auto cut_at_operator = [&] {
    const auto sign = std::ranges::find_if(words, &Word::is_operator);
    line.rest.insert(line.rest.begin(), sign, words.end());
    words.erase(sign, words.end());
  };
  cut_at_operator();
  size_t at = 0;
  while (at < words.size()) {
    const auto place = words.begin() + static_cast<ptrdiff_t>(at);
    const std::string name = program_in(*place);
    const bool in_shell = has({"bash", "sh"}, name) && at + 3 == words.size() && words[at + 1].text == "-c";
    Words inner =
        in_shell ? with_variables_opened(shell_words(trim(words[at + 2].text)), variables) : Words();
    if (assigned_in(*place)) {
      ++at;
    } else if (has({"time", "exec", "nohup", "srun"}, name)) {
      words.erase(place);
      line.has_srun |= name == "srun";
      if (name == "srun") line.srun = take_options(words, at, plan::read_option, srun_takes_value);
    } else if (in_shell) {
      // Lines before the last are left in front of it.
      while (!inner.empty() && inner.back().text == ";") inner.pop_back();
      words.erase(place, words.end());
      words.insert(words.end(), inner.begin(), inner.end());
      break;
    } else {
      break;
    }
  }
  line.command = std::move(words);
  take_launcher(line);
  return line;
}

}  // namespace run::advise
