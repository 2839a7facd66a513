#include <unistd.h>

#include <iostream>

#include "base/disk_use.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "runs/removable.hpp"
#include "runs/remove.hpp"
#include "store/tags.hpp"
#include "view/terminal.hpp"

namespace run::cli {
namespace {

struct RemoveOptions {
  Strings runs;
  bool checkpoints = false;
  bool dry_run = false;
  bool yes = false;
};

std::string describe_removal(const runs::Removal& removal) {
  const store::Target& target = removal.target;
  std::set<std::string> tags;
  for (const store::RunFolder& run : target.runs)
    std::ranges::copy(store::tags_of(run), std::inserter(tags, tags.end()));
  return (target.sweep ? ", with " + count_of(std::ssize(target.runs), "point") : "") +
         (tags.empty() ? "" : ", tagged " + abridge({tags.begin(), tags.end()}, 5));
}

// Prints each path with its size, and returns the bytes that removing all of them would free.
int64_t show_removals(const std::vector<runs::Removal>& removals) {
  DiskUse all;
  for (const runs::Removal& removal : removals) {
    for (const fs::path& path : removal.paths) {
      DiskUse own;
      own.add(path);
      all.add(own);
      const std::string more = path == removal.target.dir() ? describe_removal(removal) : "";
      write_stdout(
          fmt::format("{:>6}  {}\n", format_size(own.bytes()), view::one_line(path.string() + more)));
    }
    for (const std::string& line : removal.notes) note("{}", line);
  }
  return all.bytes_to_free();
}

bool user_agrees(const std::string& question) {
  write_stderr(question + " [y/N] ");
  std::string answer;
  return std::getline(std::cin, answer) && has({"y", "yes"}, lower(trim(answer)));
}

int remove_runs(const RemoveOptions& options, const Env& env) {
  const std::vector<store::Target> targets = store::find_targets(options.runs, env);
  const auto plan = [&] {
    runs::check_removable(targets, env);
    return options.checkpoints ? runs::plan_checkpoint_removal(targets) : runs::plan_removal(targets);
  };
  const std::vector<runs::Removal> removals = plan();
  const std::string size = format_size(show_removals(removals));
  if (std::ranges::all_of(removals, [](const runs::Removal& one) { return one.paths.empty(); })) {
    note("there are no older checkpoints to remove");
    return 0;
  }
  if (options.dry_run) {
    note("removing these would free {}", size);
    return 0;
  }
  if (!options.yes && isatty(STDIN_FILENO) != 0 &&
      !user_agrees(fmt::format("Remove these for good, and free {}?", size)))
    throw Error("nothing was removed");
  // Measuring the sizes and waiting for the answer may have taken long.
  if (plan() != removals)
    throw Error("the runs changed in the meantime, so nothing was removed", "give the command again");
  std::ranges::for_each(removals, runs::carry_out);
  note("freed {}", size);
  return 0;
}

}  // namespace

Subcommand add_rm(CLI::App& app) {
  const auto options = std::make_shared<RemoveOptions>();
  CLI::App* parser =
      app.add_subcommand("rm", "Remove runs or sweeps that have ended, or their older checkpoints");
  add_option(*parser, "runs", "RUN", options->runs, kRunHelp)->required();
  parser->add_flag("--checkpoints", options->checkpoints,
                   "Remove only checkpoints, and keep the newest and those with a label such as best");
  parser->add_flag("--dry-run", options->dry_run, "Show what it would remove and free");
  parser->add_flag("-y,--yes", options->yes, "Do not ask, as it otherwise does on a terminal");
  add_examples(*parser, {"run rm gpt/run_3 gpt/sweep_1", "run rm gpt/sweep_2 --checkpoints --dry-run"});
  return {parser, [=](const Invocation& invocation) { return remove_runs(*options, invocation.env); }};
}

}  // namespace run::cli
