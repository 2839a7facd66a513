#include "init/launcher.hpp"

#include <algorithm>

namespace run::init {
namespace {

// These tables hold only the options that say where the ranks run and where their output goes.
constexpr KnownOptions kTorchrunOptions{
    .with_value =
        "nnodes nproc-per-node node-rank master-addr master-port rdzv-backend rdzv-endpoint rdzv-id "
        "rdzv-conf local-addr max-restarts monitor-interval role log-dir r:redirects t:tee "
        "local-ranks-filter",
    .without_value = "standalone m:module no-python use-env"};
constexpr KnownOptions kAccelerateOptions{
    .with_value =
        "num-processes num-machines machine-rank main-process-ip main-process-port rdzv-backend rdzv-conf "
        "max-restarts monitor-interval role log-dir t:tee",
    .without_value = "multi-gpu same-network m:module no-python q:quiet"};
constexpr KnownOptions kDeepspeedOptions{.with_value = "num-gpus num-nodes master-addr master-port",
                                         .without_value = "module no-python no-local-rank"};
constexpr KnownOptions kMpiOptions{.with_value = "n:np N:npernode ppn",
                                   .without_value = "allow-run-as-root oversubscribe"};

struct LauncherStart {
  std::string name;
  size_t length = 1;  // in words
  const KnownOptions* options = nullptr;
  bool starts_with_python = false;
};

std::optional<LauncherStart> launcher_at(const plan::Words& words, size_t at, const Variables& variables) {
  const auto text = [&](size_t offset) {
    if (at + offset >= words.size()) return std::string();
    return variables.value_of(words[at + offset]).value_or(words[at + offset].text);
  };
  const std::string name = plan::program_name(text(0));
  if (name == "torchrun") return LauncherStart{name, 1, &kTorchrunOptions};
  if (name == "deepspeed") return LauncherStart{name, 1, &kDeepspeedOptions};
  if (name == "mpirun" || name == "mpiexec") return LauncherStart{name, 1, &kMpiOptions};
  if (name == "accelerate-launch" || (name == "accelerate" && text(1) == "launch"))
    return LauncherStart{"accelerate launch", name == "accelerate" ? size_t{2} : 1, &kAccelerateOptions};
  const size_t flags = text(1) == "-u" ? 1 : 0;
  const std::string module = text(flags + 1) == "-m" ? text(flags + 2) : "";
  if (module == "torch.distributed.run" || module == "torch.distributed.launch")
    return LauncherStart{module, flags + 3, &kTorchrunOptions, true};
  if (module == "accelerate.commands.launch")
    return LauncherStart{"accelerate launch", flags + 3, &kAccelerateOptions, true};
  return std::nullopt;
}

std::string options_problem(const OptionList& list) {
  for (const WrittenOption& option : list.options) {
    if (!option.is_known) return "run has no equivalent of " + option.text;
  }
  if (!list.unclear_word) return "";
  return list.unclear_word->starts_with('-') ? "run has no equivalent of " + *list.unclear_word
                                             : *list.unclear_word + " may hold more of its options";
}

// Returns the `python` in the same folder as the launcher.
plan::Word python_beside(const plan::Word& launcher, const Variables& variables) {
  const size_t slash = launcher.raw.rfind('/');
  if (slash == std::string::npos) {
    const std::string path = variables.value_of(launcher).value_or("");
    return plan::shell_words(shell_quote(path.substr(0, path.rfind('/') + 1) + "python")).front();
  }
  const std::string name =
      replace_all(launcher.raw.substr(slash + 1), plan::program_name(launcher.text), "python");
  return plan::shell_words(launcher.raw.substr(0, slash + 1) + name).front();
}

}  // namespace

std::string wrapper_problem(const plan::Words& before, const Variables& variables) {
  const auto program =
      std::ranges::find_if(before, [](const plan::Word& word) { return !assigned_in(word); });
  for (const plan::Word& word : before) {
    const std::string name = assigned_in(word).value_or("");
    if (is_rank_or_size_variable(name)) return "the line sets " + name;
    if (has({"--cleanenv", "-e", "--containall", "-C", "-i"}, word.text))
      return word.text + " would hide a rank's variables from the program";
  }
  if (program == before.end()) return "";
  const std::string name = plan::program_name(variables.value_of(*program).value_or(program->text));
  const bool passes_variables_on =
      has({"apptainer", "singularity", "singularity_wrapper", "apptainer_wrapper", "shifter", "ch-run", "uv",
           "poetry", "pixi", "conda", "mamba", "micromamba", "env", "stdbuf"},
          name);
  return passes_variables_on ? "" : program->raw + " would then run once for each rank";
}

std::optional<Launcher> take_launcher(plan::Words& words, size_t at, const Variables& variables) {
  const auto start = launcher_at(words, at, variables);
  if (!start) return std::nullopt;
  const auto place = words.begin() + static_cast<ptrdiff_t>(at);
  plan::Words before(words.begin(), place);
  plan::Words program(place + static_cast<ptrdiff_t>(start->length), words.end());
  Launcher launcher{.name = start->name, .options = take_options(program, 0, *start->options, variables)};
  launcher.kept_because = options_problem(launcher.options);
  if (!launcher.is_kept()) launcher.kept_because = wrapper_problem(before, variables);
  if (!launcher.is_kept() && program.empty()) launcher.kept_because = "no program follows it";
  if (launcher.is_kept()) return launcher;

  if (!launcher.is_mpi() && !launcher.options.find({"no-python"})) {
    if (plan::is_python(program.front().text))
      return std::nullopt;  // the word was only a name, as in `conda run -n deepspeed`
    before.push_back(start->starts_with_python ? *place : python_beside(*place, variables));
  }
  if (launcher.options.find({"module"})) before.push_back({"-m", "-m"});
  words = std::move(before);
  words.insert(words.end(), program.begin(), program.end());
  return launcher;
}

std::optional<std::string> launcher_named_in(std::string_view text) {
  for (const char* name :
       {"torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate launch",
        "accelerate.commands", "deepspeed.launcher", "horovodrun", "mpirun", "mpiexec"}) {
    for (size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
      const std::string_view after = text.substr(at + std::string_view(name).size());
      const bool is_in_file_name = (at > 0 && is_word_char(text[at - 1])) || after.starts_with('_') ||
                                   after.starts_with(".py") || after.starts_with('/');
      if (!is_in_file_name) return name;
    }
  }
  return std::nullopt;
}

}  // namespace run::init
