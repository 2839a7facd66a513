#include "base/json.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "layout/devices.hpp"

namespace run::cli {
namespace {

int show_env(bool json, const Env& env) {
  const layout::Layout place = layout::detect(env);
  const int gpus = layout::visible_gpus(env).value_or(0);
  const Json fields{{"launcher", name_of(place.launcher)},
                    {"job_id", or_null(place.job_id)},
                    {"hosts", place.hosts},
                    {"rank", place.rank},
                    {"world_size", place.world_size},
                    {"local_rank", place.local_rank},
                    {"local_world_size", place.local_world_size},
                    {"node_rank", place.node_rank},
                    {"device", gpus > 0 ? Json(layout::pick_gpu(place, gpus, env, false)) : Json(nullptr)},
                    {"master_addr", place.master_addr.empty() ? Json() : Json(place.master_addr)},
                    {"master_port", place.master_port}};
  std::string text;
  for (const auto& [name, value] : fields.items()) {
    const std::string shown = value.is_array() ? join(place.hosts, ",") : config::plain_text(value);
    text += fmt::format("{:<18}{}\n", name, value.empty() ? "-" : shown);
  }
  write_stdout(json ? to_line(fields) + "\n" : text);
  return 0;
}

}  // namespace

Subcommand add_env(CLI::App& app) {
  const auto json = std::make_shared<bool>(false);
  CLI::App* parser =
      app.add_subcommand("env", "Print the ranks, hosts and master that a worker would derive here");
  parser->add_flag("--json", *json, "Print one line of JSON");
  add_examples(*parser, {"srun --nodes=2 --ntasks-per-node=2 run env --json"});
  return {parser, [=](const Invocation& invocation) { return show_env(*json, invocation.env); }};
}

}  // namespace run::cli
