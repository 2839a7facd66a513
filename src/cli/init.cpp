#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "config/load.hpp"
#include "init/files.hpp"
#include "init/starter.hpp"
#include "submit/checks.hpp"

namespace run::cli {
namespace {

struct InitOptions {
  std::string file;
  std::string from;
  bool force = false;
};

void print_job_sizes(const init::JobSize& before, const init::JobSize& after) {
  const auto row = [](const char* name, const init::JobSize& size) {
    return fmt::format("\n  {:<6} {:>8} {:>8} {:>8} {:>8}", name, size.nodes, size.ranks, size.cpus,
                       size.gpus);
  };
  note("totals for the job:{}{}{}", row("", {"nodes", "ranks", "CPUs", "GPUs"}), row("script", before),
       row("config", after));
}

void print_conversion(const init::Conversion& conversion) {
  print_job_sizes(conversion.before, conversion.after);
  if (!conversion.not_needed.empty())
    note("left out, and not needed:\n  {}", join(conversion.not_needed, "\n  "));
  if (!conversion.not_converted.empty()) warn("not converted:\n  {}", join(conversion.not_converted, "\n  "));
  if (!conversion.question.empty()) note("{}", conversion.question);
}

void print_next_steps(const fs::path& file, const Env& env) {
  try {
    for (const config::Config& config : config::load_sweep(file, {}, env).points)
      submit::check_config(config, submit::world_size(config, {}));
  } catch (const UsageError& error) {
    warn("it needs a change: {}\n  hint: {}", error.what(), error.hint());
  }
  note("look at run.command and [recovery] in it, then: run doctor {0} && run submit {0}",
       shell_quote(file.string()));
}

int initialise(const InitOptions& options, const Env& env) {
  const fs::path by_default =
      options.from.empty() ? "config.toml" : fs::path(options.from).filename().replace_extension(".toml");
  const fs::path file = options.file.empty() ? by_default : fs::path(options.file);
  if (file != "-") init::check_config_path(file, options.force);
  const auto conversion =
      options.from.empty() ? std::nullopt : std::optional(init::convert_file(options.from));
  const std::string text = conversion ? conversion->config : init::starter_config(init::look_around(env));
  if (file != "-") init::write_config(file, text, options.force);
  write_stdout(file == "-" ? text : fs::absolute(file).lexically_normal().string() + "\n");
  if (conversion) print_conversion(*conversion);
  if (file != "-") print_next_steps(file, env);
  return 0;
}

}  // namespace

Subcommand add_init(CLI::App& app) {
  const auto options = std::make_shared<InitOptions>();
  CLI::App* parser =
      app.add_subcommand("init", "Write a config that fits this cluster, or convert an sbatch script");
  add_option(*parser, "file", "FILE", options->file,
             "Where to write it, or - for stdout. Default: config.toml, or the script's name");
  add_option(*parser, "--from", "SCRIPT", options->from,
             "Convert this sbatch script, and list what cannot be");
  parser->add_flag("--force", options->force, "Replace the file if it exists");
  add_examples(*parser, {"run init", "run init --from job.sbatch"});
  return {parser, [=](const Invocation& invocation) { return initialise(*options, invocation.env); }};
}

}  // namespace run::cli
