#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "config/encoding.hpp"
#include "config/load.hpp"
#include "init/convert.hpp"
#include "init/starter.hpp"
#include "submit/new_run.hpp"

namespace run::cli {
namespace {

struct InitOptions {
  std::string file;
  std::string from;
  bool force = false;
};

init::Conversion convert_file(const std::string& file) {
  constexpr size_t kLargest = size_t{64} << 10;
  std::string bytes;
  try {
    bytes = read_file(file, kLargest + 1);
  } catch (const Error& error) {
    throw UsageError(error.what(), "give --from the script that you would give to sbatch");
  }
  const std::string script = bytes.size() <= kLargest ? config::to_plain_utf8(bytes, file) : "";
  if (bytes.size() > kLargest || contains(script, {"\0", 1}))
    throw UsageError(file + " is not a job script of at most 64 KiB",
                     "give the one that you would give to sbatch");
  return init::convert_script(script, file, fs::current_path());
}

void tell_of_size(const init::JobSize& before, const init::JobSize& after) {
  const auto row = [](const char* name, const init::JobSize& size) {
    return fmt::format("\n  {:<6} {:>8} {:>8} {:>8} {:>8}", name, size.nodes, size.ranks, size.cpus,
                       size.gpus);
  };
  note("totals for the job:{}{}{}", row("", {"nodes", "ranks", "CPUs", "GPUs"}), row("script", before),
       row("config", after));
}

void tell_of(const init::Conversion& conversion) {
  tell_of_size(conversion.before, conversion.after);
  if (!conversion.not_needed.empty())
    note("left out, and not needed:\n  {}", join(conversion.not_needed, "\n  "));
  if (!conversion.not_converted.empty()) warn("not converted:\n  {}", join(conversion.not_converted, "\n  "));
  if (!conversion.question.empty()) note("{}", conversion.question);
}

void tell_what_follows(const fs::path& file, const Env& env) {
  try {
    for (const config::Config& config : config::load_sweep(file, {}, env).points)
      submit::check_config(config, submit::world_size(config, {}));
  } catch (const UsageError& error) {
    warn("it needs a change: {}\n  hint: {}", error.what(), error.hint());
  }
  note("look at run.command and [recovery] in it, then: run doctor {0} && run submit {0}",
       shell_quote(file.string()));
}

int write_config(const InitOptions& options, const Env& env) {
  const fs::path by_default =
      options.from.empty() ? "config.toml" : fs::path(options.from).filename().replace_extension(".toml");
  const fs::path file = options.file.empty() ? by_default : fs::path(options.file);
  const auto taken = [&] {
    return UsageError(file.string() + " exists already",
                      "name another file, as in `run init other.toml`, or add --force");
  };
  if (file != "-" && file.extension() != ".toml") {
    throw UsageError(
        file.string() + " is not a name for a TOML file",
        is_file(file) ? "to convert it: run init --from " + shell_quote(file.string()) : "end it in .toml");
  }
  if (file != "-" && !options.force && fs::exists(fs::symlink_status(file))) throw taken();
  const auto conversion = options.from.empty() ? std::nullopt : std::optional(convert_file(options.from));
  const std::string text = conversion ? conversion->config : init::starter_config(init::look_around(env));
  if (file == "-") {
    write_stdout(text);
  } else {
    if (options.force) replace_file(file, text);
    if (!options.force && !create_file(file, text)) throw taken();
    write_stdout(fs::absolute(file).lexically_normal().string() + "\n");
  }
  if (conversion) tell_of(*conversion);
  if (file != "-") tell_what_follows(file, env);
  return 0;
}

}  // namespace

Subcommand add_init(CLI::App& app) {
  const auto options = std::make_shared<InitOptions>();
  CLI::App* parser =
      app.add_subcommand("init", "Write a config that fits this cluster, or convert an sbatch script");
  parser
      ->add_option("file", options->file,
                   "Where to write it, or - for stdout. Default: config.toml, or the script's name")
      ->type_name("FILE");
  parser->add_option("--from", options->from, "Convert this sbatch script, and list what cannot be")
      ->type_name("SCRIPT");
  parser->add_flag("--force", options->force, "Replace the file if it exists");
  add_examples(*parser, {"run init", "run init --from job.sbatch"});
  return {parser,
          [options](const submit::Invocation& invocation) { return write_config(*options, invocation.env); }};
}

}  // namespace run::cli
