#include "worker/node.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/socket.hpp"
#include "config/rules.hpp"
#include "layout/devices.hpp"
#include "plan/setup.hpp"
#include "plan/slot.hpp"
#include "protocol/supervisor_address.hpp"
#include "worker/storage.hpp"

namespace run::worker {
namespace {

using config::Config;
using layout::Layout;

Address address_on(const std::string& interface) {
  Strings names;
  for (const Interface& found : interfaces()) {
    if (found.name == interface) return found.address;
    if (!has(names, found.name)) names.push_back(found.name);
  }
  throw Error(fmt::format("there is no interface {} with an address", interface),
              "set launch.interface to one of: " + join(names, ", "));
}

// Gloo listens on the address that the host's name resolves to. If that is a loopback address, this returns
// the interface that leads to another node, for Gloo to use instead.
std::string interface_for_gloo(const Layout& task, const std::string& master) {
  try {
    if (task.on_one_node() || !resolve(host_name()).front().is_loopback()) return "";
    Strings peers{master};
    if (task.launcher == layout::Launcher::kSlurm)
      peers.push_back(task.hosts[task.node_rank == 0 ? task.hosts.size() - 1 : 0]);
    for (const std::string& peer : peers) {
      const auto own = own_address_towards(resolve(peer).front());
      for (const Interface& found : interfaces()) {
        if (own && !own->is_loopback() && found.address.host() == own->host()) return found.name;
      }
    }
  } catch (const Error&) {
    return "";
  }
  return "";
}

// Counts the GPUs by their device files, for when the environment does not list them. Returns nothing if they
// cannot be counted.
std::optional<int> installed_gpus() {
  const Strings names = list_dir("/dev");
  const auto count = std::ranges::count_if(names, [](const std::string& name) {
    return name.starts_with("nvidia") && parse_count(name.substr(6));
  });
  const bool other_kind = has(names, "kfd") || has(names, "dxg") || has(names, "dri") || has(names, "accel");
  return count == 0 && other_kind ? std::nullopt : std::optional(static_cast<int>(count));
}

// Tells the rank its GPU, or throws if it has none. It adds the GPUs that the rank may use to `gpus`, which
// are several if the node has more GPUs than ranks.
void assign_gpu(const Config& config, const Layout& place, Env& env, std::set<int>& gpus) {
  const int asked = config.count("resources.gpus_per_node");
  if (asked == 0 || config.find<std::string>("train.device") == "cpu") return;
  auto visible = layout::visible_gpus(env);
  if (!visible) visible = installed_gpus();
  if (!visible) return;
  layout::check_gpu_count(asked, *visible, env);
  const int own = layout::pick_gpu(place, *visible, env, config.flag("launch.share_gpus"));
  env["RUN_DEVICE"] = std::to_string(own);
  for (int gpu = own; gpu < std::min(asked, *visible); gpu += place.local_world_size) gpus.insert(gpu);
}

// `uv run` installs the project that it finds into the project's environment. In a snapshot, that would point
// the user's own environment at the snapshot's code.
bool uv_would_change_users_environment(const fs::path& code, const fs::path& cwd, const Env& env) {
  const fs::path name = lookup(env, "UV_PROJECT_ENVIRONMENT").value_or(".venv");
  std::error_code error;
  for (fs::path dir = cwd; is_within(dir, code); dir = dir.parent_path()) {
    const fs::path real = fs::canonical(dir / name, error);
    if (!error && !is_within(real, fs::canonical(code))) return true;
  }
  return false;
}

// Resolves symbolic links in the PYTHONPATH entries that lead into the snapshot's source folder, so that
// those entries can be recognised and redirected to the snapshot.
Env with_real_python_path(Env env, const fs::path& source) {
  Strings entries = split(lookup(env, "PYTHONPATH").value_or(""), ':');
  for (std::string& entry : entries) {
    std::error_code error;
    const fs::path real = fs::weakly_canonical(entry, error);
    if (entry.starts_with('/') && !error && is_within(real, source)) entry = real;
  }
  env["PYTHONPATH"] = join(entries, ":");
  return env;
}

void check_folder(const store::RunFolder& folder) {
  const int error = try_writing_to(folder);
  if (error == 0) return;
  const std::string action = "it cannot write to " + folder.dir.string();
  if (error == EDQUOT || error == ENOSPC) throw_errno(action, error);  // another node would have no more room
  if (is_dir(folder.dir)) throw NodeError(action + ": " + errno_text(error));
  throw NodeError("it cannot see " + folder.dir.string(),
                  "put run.root on a file system that every node has");
}

// PYTHONPATH cannot hold a path with a colon, so it reaches such a run folder through this link.
fs::path link_to_run(const store::RunFolder& folder, const fs::path& local_dir) {
  fs::path link = local_dir / ".run-dir";
  if (symlink(folder.dir.c_str(), link.c_str()) != 0 && errno != EEXIST)
    throw_errno("cannot create " + link.string());
  return link;
}

}  // namespace

Node plan_node(const Config& config, const Layout& task, const protocol::Prepare& attempt,
               const fs::path& local_dir, const Sockets& sockets, const Env& env) {
  Node node{attempt.attempt, attempt.work_dir, local_dir};
  const store::RunFolder folder{attempt.run_dir};
  if (task.local_rank == 0) check_folder(folder);
  if (!attempt.checkpoint.empty()) refresh_down_to(attempt.checkpoint, folder.dir);
  const bool in_snapshot = !attempt.snapshot_of.empty();
  plan::Site site{.run_dir = folder.dir,
                  .config_file = folder.config(),
                  .local_dir = local_dir,
                  .attempt = attempt.attempt,
                  .cpus = usable_cpus(),
                  .trainer = folder.program("run-train"),
                  .gloo_interface = interface_for_gloo(task, attempt.master_addr),
                  .socket = sockets.now,
                  .client_dir = config.uses_recipe() ? fs::path() : folder.client_dir(),
                  .checkpoint = attempt.checkpoint,
                  .run_id = attempt.run_id};
  if (!attempt.program.empty()) site.kept[attempt.program] = attempt.program_copy;
  if (in_snapshot) {
    site.code = folder.code();
    site.source = attempt.snapshot_of;
    site.python_path = Strings{attempt.python_path};
  }
  if (contains(attempt.run_dir, ":")) site.python_run_dir = link_to_run(folder, local_dir);
  if (const auto name = config.find<std::string>("launch.interface")) address_on(*name);  // throws if missing

  config::check_required_env(config, env);  // a cluster may not pass all variables on to its jobs
  Env inherited = in_snapshot ? with_real_python_path(env, attempt.snapshot_of) : env;
  if (in_snapshot && uv_would_change_users_environment(folder.code(), node.cwd, env))
    inherited.emplace("UV_NO_SYNC", "1");
  for (const char* name :
       {protocol::SupervisorAddress::kVariable, protocol::kConfigVariable, protocol::kRunIdVariable})
    inherited.erase(name);
  if (const plan::Slot slot = plan::Slot::from(env);
      slot.count > 1 && config.count("resources.gpus_per_node") > 0)
    slot.put_own_gpus_first(inherited, config.ranks_per_node(), installed_gpus().value_or(0));
  plan::Site next_site = site;
  std::tie(next_site.attempt, next_site.socket, next_site.checkpoint) =
      std::tuple(site.attempt + 1, sockets.in_next_attempt, "");
  const int count = plan::ranks_per_task(config, task);
  for (int index = 0; index < count; ++index) {
    Layout place = layout::rank_within(task, count, index);
    std::tie(place.master_addr, place.master_port) = std::tie(attempt.master_addr, attempt.master_port);
    Node::Program& rank = node.ranks.emplace_back(place.rank, plan::plan_rank(config, place, site, inherited),
                                                  folder.rank_log(place.rank));
    assign_gpu(config, place, rank.plan.env, node.gpus);
    unlink(rank.plan.env.at("TORCHELASTIC_ERROR_FILE").c_str());  // left by an earlier attempt
    if (rank.plan.warm_start.is_possible())
      assign_gpu(config, place, rank.next.emplace(plan::plan_rank(config, place, next_site, inherited)).env,
                 node.gpus);
    if (place.local_rank == 0 && !config.list(plan::kNodeSetup).empty()) {
      node.setup = {place.rank, plan::plan_node_setup(config, place, site, inherited),
                    folder.node_log(place.node_rank)};
    }
  }
  return node;
}

std::string master_address(const Config& config, const Layout& task, const Env& env) {
  const auto interface = config.find<std::string>("launch.interface");
  const bool given = config.has("launch.master_addr") || lookup(env, "MASTER_ADDR");
  if (interface && !given && task.launcher == layout::Launcher::kSlurm) return address_on(*interface).host();
  return plan::address_of(config, task, task.node_rank, env);
}

}  // namespace run::worker
