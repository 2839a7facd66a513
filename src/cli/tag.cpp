#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "store/tags.hpp"

namespace run::cli {
namespace {

struct TagOptions {
  std::string run;
  Strings tags;
  bool remove = false;
};

int change_tags(const TagOptions& options, const Env& env) {
  const store::Target target = store::find_target(options.run, env);
  if (options.remove && options.tags.empty())
    throw UsageError("--remove needs the tags to remove", "name them after the run");
  std::ranges::for_each(options.tags, store::check_tag);
  for (const std::string& tag : options.tags) {
    if (!options.remove) store::add_tag(target.dir(), tag);
    if (options.remove && !store::remove_tag(target.dir(), tag))
      warn("{} has no tag '{}' of its own", target.label(), tag);
  }
  for (const std::string& tag :
       target.sweep ? store::own_tags(target.dir()) : store::tags_of(target.runs.front()))
    write_stdout(printable(tag) + "\n");
  return 0;
}

}  // namespace

Subcommand add_tag(CLI::App& app) {
  const auto options = std::make_shared<TagOptions>();
  CLI::App* parser = app.add_subcommand("tag", "Give a run or sweep tags, and print those that it has");
  add_option(*parser, "run", "RUN", options->run, kRunHelp)->required();
  add_option(*parser, "tags", "TAG", options->tags, "The tags to add");
  parser->add_flag("--remove", options->remove, "Remove these tags instead");
  add_examples(*parser, {"run tag gpt/run_3 baseline paper", "run ls --tag paper"});
  return {parser, [=](const Invocation& invocation) { return change_tags(*options, invocation.env); }};
}

}  // namespace run::cli
