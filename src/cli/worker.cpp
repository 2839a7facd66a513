#include <algorithm>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "config/load.hpp"
#include "protocol/supervisor_address.hpp"
#include "store/run_info.hpp"
#include "submit/run_as_worker.hpp"

namespace run::cli {
namespace {

struct WorkerOptions {
  std::string target;
  Strings overrides;
  submit::WorkOptions work;
};

int run_worker(WorkerOptions options, const submit::Invocation& invocation) {
  const auto frozen = lookup(invocation.env, protocol::kConfigVariable);
  if (frozen && options.work.attempt && options.overrides.empty()) {
    const store::RunFolder& folder = options.work.folder.emplace(fs::absolute(options.target));
    return submit::work(config::parse_frozen(*frozen, folder.config(), invocation.env), options.work,
                        invocation);
  }
  if (!options.work.attempt && !is_dir(options.target))
    return submit::work(config::load(options.target, options.overrides, invocation.env), options.work,
                        invocation);
  const store::RunFolder folder = submit::find_on_this_node(options.target);
  store::read_info(folder);
  if (!options.work.attempt) store::check_owned(folder);
  if (!std::ranges::all_of(options.overrides,
                           [](const std::string& text) { return text.starts_with("launch."); })) {
    throw UsageError("a run folder's config is frozen, but for [launch]",
                     "give KEY=VALUE to run resume, or give run worker a config file");
  }
  options.work.folder = folder;
  return submit::work(config::load_frozen(folder.config(), options.overrides, invocation.env), options.work,
                      invocation);
}

}  // namespace

Subcommand add_worker(CLI::App& app) {
  const auto options = std::make_shared<WorkerOptions>();
  CLI::App* parser = app.add_subcommand("worker", "Start and watch the ranks of one task of srun");
  parser->add_option("target", options->target, "A run folder, or a config file for a new run")
      ->type_name("DIR|CONFIG")
      ->required();
  add_overrides(*parser, options->overrides);
  parser->add_flag("--local", options->work.local,
                   "Start one node's ranks, whatever launcher this shell is in");
  parser->add_option("--attempt", options->work.attempt, "The attempt's number, from the supervisor")
      ->check(CLI::NonNegativeNumber);
  parser->add_flag("--tidy", options->work.tidy,
                   "Only remove this node's local folder (the supervisor calls this)");
  add_examples(*parser, {"srun run worker gpt.toml    # in an sbatch script of your own"});
  return {parser,
          [options](const submit::Invocation& invocation) { return run_worker(*options, invocation); }};
}

}  // namespace run::cli
