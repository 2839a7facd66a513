#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/new_run.hpp"
#include "config/load.hpp"
#include "config/rules.hpp"
#include "config/toml.hpp"
#include "store/find.hpp"
#include "supervise/liveness.hpp"

namespace run::cli {
namespace {

struct Options {
  std::string run = "last";
  Strings overrides;
  bool force = false;
  LaunchOptions launch;
};

// A run's config and script, rewritten for a launch, and put back unless that launch takes place.
class Revision {
 public:
  Revision(store::RunFolder folder, int launch)
      : folder_(std::move(folder)),
        backup_(folder_.config_before(launch)),
        script_(read_file_if_there(folder_.script())) {}
  Revision(const Revision&) = delete;
  Revision& operator=(const Revision&) = delete;
  ~Revision() {
    try {
      if (!kept_ && is_file(backup_)) rename_path(backup_, folder_.config());
      if (!kept_ && script_) replace_file(folder_.script(), *script_);
    } catch (const std::exception& error) {
      report(error);
    }
  }

  void set_config(const config::Config& config) const {
    replace_file(backup_, read_file(folder_.config()));
    replace_file(folder_.config(), config::to_toml(config));
  }
  void set_script(const std::string& script) const { replace_file(folder_.script(), script); }
  void keep() { kept_ = true; }

 private:
  store::RunFolder folder_;
  fs::path backup_;
  std::optional<std::string> script_;
  bool kept_ = false;
};

store::LaunchLog claim_launch(const store::RunFolder& folder, const store::History& history,
                              const Options& options, const Invocation& invocation) {
  const auto occupant = supervise::launch_blocker(history, supervise::real_probes(folder, invocation.env));
  if (occupant && occupant->certain)
    throw Error("cannot resume " + folder.label() + ": " + occupant->who, occupant->hint);
  if (occupant && !options.force)
    throw Error(folder.label() + " may still be running: " + occupant->who, occupant->hint);
  auto log = store::LaunchLog::claim(folder, history.next_launch(), options.launch.local, invocation.argv);
  if (!log) throw Error("cannot resume " + folder.label() + ": another resume has just done so");
  return std::move(*log);
}

int resume(Options options, const Invocation& invocation) {
  if (contains(options.run, "=") && !is_dir(options.run) &&
      !contains(options.run.substr(0, options.run.find('=')), "/")) {
    options.overrides.insert(options.overrides.begin(), std::exchange(options.run, "last"));
  }
  const store::RunFolder folder = store::find_run(options.run, invocation.env);
  store::check_owned(folder);
  const fs::path cwd = store::read_info(folder).at("cwd").get<std::string>();
  const store::History history =
      store::read_history(folder);  // before the config, which a later launch may change
  const config::Config config = config::load_frozen(folder.config(), options.overrides, invocation.env);
  config::check_resumable(config::load_frozen(folder.config(), {}, invocation.env), config);
  check_config(config, world_size(config, options.launch));
  check_can_launch(config, options.launch, invocation.env);
  if (!is_dir(cwd)) {
    throw UsageError(fmt::format("{} runs in {}, which is gone", folder.label(), cwd.string()),
                     "create that folder, or change \"cwd\" in " + folder.info().string());
  }
  const std::string script = script_for(config, folder, cwd);  // anew, since the folder may have moved

  const Signals signals = Signals::endings();
  store::LaunchLog log = claim_launch(folder, history, options, invocation);
  Revision revision(folder, history.next_launch());
  create_dir(folder.logs());
  if (!options.overrides.empty()) revision.set_config(config);
  revision.set_script(script);
  return launch(folder, config, log, options.launch, invocation.env, signals, [&] { revision.keep(); });
}

}  // namespace

Subcommand add_resume(CLI::App& app) {
  const auto options = std::make_shared<Options>();
  CLI::App* parser =
      app.add_subcommand("resume", "Continue a run in its folder, from its newest sound checkpoint");
  parser->add_option("run", options->run, "A folder, name/run_3, a name, a job id, or last (the default)")
      ->type_name("RUN");
  add_overrides(*parser, options->overrides);
  add_launch_flags(*parser, options->launch);
  parser->add_flag("--force", options->force, "Go ahead even if it cannot be told whether the run has ended");
  parser->footer("Example: run resume gpt/run_3 train.steps=5000");
  return {parser, [options](const Invocation& invocation) { return resume(*options, invocation); }};
}

}  // namespace run::cli
