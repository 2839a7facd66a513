#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "config/toml.hpp"
#include "init/starter.hpp"
#include "slurm/controller.hpp"

namespace run::init {

Surroundings look_around(const Env& env) {
  Surroundings here{.folder = fs::current_path().filename(),
                    .has_scratch = lookup(env, "SCRATCH").has_value()};
  for (const char* script : {"scripts/train.py", "src/train.py", "main.py", "train.py"}) {
    if (is_file(script)) here.script = script;
  }
  const Json own = config::read_unchecked(user_config_dir(env).value_or("/") / "config.toml");
  for (const auto& item : own.items()) here.already_set.push_back(item.key());
  here.own_partition = config::plain_text(own.value("slurm.partition", Json("")));
  here.own_account = config::plain_text(own.value("slurm.account", Json("")));
  here.own_qos = config::plain_text(own.value("slurm.qos", Json("")));
  const slurm::Controller controller(env);
  try {
    here.partitions = controller.partitions();
    here.accounting = controller.accounting();
    if (here.partitions.empty()) warn("the config is not fitted to the nodes, since the cluster hides them");
  } catch (const Error& error) {
    warn("the config is not fitted to a cluster: {}",
         find_program("sinfo", env) ? error.what() : "there is no Slurm here");
  }
  return here;
}

}  // namespace run::init
