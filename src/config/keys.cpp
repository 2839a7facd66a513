#include "config/keys.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace run::config {
namespace {

using enum Type;
using enum Scope;

constexpr double kMaxCount = 1'000'000;
constexpr double kMaxSteps = 1e12;

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
  {.name = "run.name", .type = kText, .fixed = true,
   .help = "Names the job and the folder of its runs. Default: the file's stem."},
  {.name = "run.root", .type = kPath, .fallback = "runs", .fixed = true,
   .help = "Where run folders go; every node must see it. The default is in the current folder."},
  {.name = "run.command", .type = kCommand,
   .help = "The program of each rank: a list of arguments, or text for `bash -eo pipefail`. Default: `run-train`."},
  {.name = "run.snapshot", .type = kBool,
   .help = "Runs from a copy of the code as it was at submit. Default: for a job of your own program in a git work tree."},
  {.name = "run.snapshot_file_limit", .type = kSize, .fallback = "10M",
   .help = "A larger file is linked into the snapshot, not copied."},
  {.name = "run.snapshot_folder_limit", .type = kSize, .fallback = "200M",
   .help = "An untracked folder with more than this to copy is linked whole."},
  {.name = "run.snapshot_limit", .type = kSize, .fallback = "1G",
   .help = "A snapshot that would copy more than this in all is refused."},
  {.name = "run.require_env", .type = kList,
   .help = "Variables that must be set when you submit, such as a token. Their values are not written down."},

  {.name = "resources.nodes", .type = kInteger, .fallback = "1", .min = 1, .max = kMaxCount,
   .help = "Nodes. `--local` uses one."},
  {.name = "resources.gpus_per_node", .type = kInteger, .fallback = "0", .min = 0, .max = 1024,
   .help = "GPUs on each node."},
  {.name = "resources.gpu_type", .type = kText,
   .help = "Slurm's name for the GPU model, such as `h100`."},
  {.name = "resources.ranks_per_node", .type = kInteger, .min = 1, .max = 1024,
   .help = "Ranks on each node. Default: one per GPU, else 1."},
  {.name = "resources.cpus_per_rank", .type = kInteger, .min = 1, .max = 4096,
   .help = "CPUs, and so threads, for each rank. Default: the cluster's; locally, an equal share."},
  {.name = "resources.memory", .type = kSize,
   .help = "Memory on each node; `\"0\"` is all of it. Default: the cluster's."},
  {.name = "resources.memory_per_gpu", .type = kSize,
   .help = "Memory for each GPU, in place of `memory`."},
  {.name = "resources.time", .type = kTimeLimit,
   .help = "The job's time limit, rounded up to minutes, or `\"unlimited\"`. Default: the partition's."},
  {.name = "resources.total_time", .type = kDuration,
   .help = "The most that all of the run's attempts may take together; it then stops. Default: no limit."},
  {.name = "resources.spare_nodes", .type = kInteger, .fallback = "0", .min = 0, .max = kMaxCount,
   .help = "Nodes to hold idle, so that a lost one is replaced without a wait in the queue."},

  {.name = "slurm.partition", .type = kText, .help = "sbatch's `--partition`."},
  {.name = "slurm.account", .type = kText, .help = "sbatch's `--account`."},
  {.name = "slurm.qos", .type = kText, .help = "sbatch's `--qos`."},
  {.name = "slurm.constraint", .type = kText, .help = "sbatch's `--constraint`."},
  {.name = "slurm.reservation", .type = kText, .help = "sbatch's `--reservation`."},
  {.name = "slurm.nodelist", .type = kText, .help = "sbatch's `--nodelist`."},
  {.name = "slurm.exclude", .type = kText, .help = "sbatch's `--exclude`."},
  {.name = "slurm.gpu_request", .type = kText, .fallback = "per-node", .choices = "per-node|gres|per-task|none",
   .help = "How to ask for the GPUs: `--gpus-per-node`, `--gres`, `--gpus-per-task`, or not at all."},
  {.name = "slurm.sbatch_args", .type = kList,
   .help = "More sbatch options, such as `[\"--mail-type=END\"]`."},
  {.name = "slurm.srun_args", .type = kList, .help = "More srun options."},

  {.name = "launch.tasks", .type = kText, .fallback = "per-rank", .choices = "per-rank|per-node",
   .help = "One Slurm task and worker for each rank, or one that starts all of a node's ranks."},
  {.name = "launch.timeout", .type = kDuration, .fallback = "10m",
   .help = "How long the workers wait for each other."},
  {.name = "launch.wrapper", .type = kList,
   .help = "Goes before each rank's command: `[\"apptainer\", \"exec\", \"--nv\", \"image.sif\"]`."},
  {.name = "launch.interface", .type = kText,
   .help = "The network interface, such as `ib0`, for the master's address, NCCL and Gloo."},
  {.name = "launch.node_rank", .type = kInteger, .min = 0, .max = kMaxCount,
   .help = "Without Slurm: which of the `resources.nodes` machines this is, from 0. Needs `master_addr`."},
  {.name = "launch.master_addr", .type = kText,
   .help = "The name by which nodes reach the first one; `{first_host}` stands for Slurm's name of it."},
  {.name = "launch.master_port", .type = kInteger, .min = 1, .max = 65535,
   .help = "Used as given, like `MASTER_PORT`. Default: 20000 + job id % 9000, or the next free port."},
  {.name = "launch.share_gpus", .type = kBool, .fallback = "false",
   .help = "Allows more ranks than GPUs on a node."},
  {.name = "launch.shield", .type = kBool, .fallback = "true",
   .help = "Where Slurm tracks jobs without cgroups, keeps its signals [from the ranks](recovery.md#slurms-own-signals)."},

  {.name = "recovery.restart", .type = kBool,
   .help = "Whether the program goes on from where it was. Default: if it uses `run_client`, `run::train` or `checkpoint_glob`."},
  {.name = "recovery.max_restarts", .type = kInteger, .fallback = "3", .min = 0, .max = kMaxCount,
   .help = "Restarts in a row, after failures, with no new checkpoint."},
  {.name = "recovery.heartbeat_timeout", .type = kDuration, .fallback = "10s",
   .help = "A node that has not answered for this long is lost. At least 1s."},
  {.name = "recovery.hang_timeout", .type = kTimeLimit, .fallback = "10m",
   .help = "The longest time between two steps, from the first one on; or `\"unlimited\"`."},
  {.name = "recovery.start_timeout", .type = kTimeLimit, .fallback = "1h",
   .help = "The longest time until the first step, for a program that reports steps; or `\"unlimited\"`."},
  {.name = "recovery.silence_timeout", .type = kTimeLimit,
   .help = "The longest time with no output from any rank, for a program that reports no steps. Default: no limit."},
  {.name = "recovery.stop_margin", .type = kDuration, .fallback = "2m",
   .help = "How long before the time limit a resumable program is stopped; at most a third of the limit."},
  {.name = "recovery.stop_signal", .type = kText, .fallback = "TERM", .choices = "TERM|INT|HUP|QUIT|USR1|USR2",
   .help = "Tells a program that reports no steps to save and exit."},
  {.name = "recovery.stop_timeout", .type = kDuration, .fallback = "90s",
   .help = "How long a program has to stop before it is killed, unless it is still saving."},
  {.name = "recovery.checkpoint_glob", .type = kText,
   .help = "The program's own checkpoints, inside the run folder: `\"{run_dir}/ckpt/*.pt\"`."},
  {.name = "recovery.resume_args", .type = kList,
   .help = "Appended to the command if there is such a checkpoint: `[\"--resume\", \"{checkpoint}\"]`."},

  {.name = "notify.command", .type = kCommand,
   .help = "Runs once when the run [ends](recovery.md#being-told), with `RUN_STATE` and `RUN_REASON` set."},

  {.name = "env.*", .type = kVariable, .help = "Variables for every rank."},
  {.name = "setup.job", .type = kList, .help = "Lines of bash for the job script. What they export reaches every rank."},
  {.name = "setup.node", .type = kList, .help = "Lines of bash, run once on each node of an allocation, before any rank starts."},
  {.name = "setup.rank", .type = kList, .help = "Lines of bash, run in each rank before its command, inside the wrapper."},
  {.name = "params.*", .type = kAny, .help = "Your own values, for placeholders and for your program to read."},

  {.name = "train.recipe", .type = kText, .scope = kTrain, .fallback = "gpt", .choices = "gpt", .fixed = true,
   .help = "The model that `run-train` trains."},
  {.name = "train.steps", .type = kInteger, .scope = kTrain, .fallback = "1000", .min = 1, .max = kMaxSteps,
   .help = "Optimizer steps in all."},
  {.name = "train.batch_size", .type = kInteger, .scope = kTrain, .fallback = "16", .min = 1, .max = 1e9,
   .help = "Samples per step over all ranks; a multiple of their number."},
  {.name = "train.seed", .type = kInteger, .scope = kTrain, .fallback = "1337", .min = 0,
   .help = "Decides the first weights, the data order and dropout."},
  {.name = "train.log_every", .type = kInteger, .scope = kTrain, .fallback = "10", .min = 1, .max = kMaxSteps,
   .help = "Steps between lines of metrics."},
  {.name = "train.validate_every", .type = kInteger, .scope = kTrain, .fallback = "0", .min = 0, .max = kMaxSteps,
   .help = "Steps between passes over the whole validation split. The last step always has one; 0 is only then."},
  {.name = "train.device", .type = kText, .scope = kTrain, .fallback = "auto", .choices = "auto|cpu|cuda",
   .help = "`auto` is CUDA if the run asks for GPUs, else the CPU."},
  {.name = "train.bucket_size", .type = kSize, .scope = kTrain, .fallback = "25M",
   .help = "Gradients per all-reduce. The first bucket holds at most 1M, so that it leaves early."},
  {.name = "train.force_collectives", .type = kBool, .scope = kTrain, .fallback = "false",
   .help = "Uses NCCL or Gloo even with one rank, to check an installation."},
  {.name = "train.sample_length", .type = kInteger, .scope = kGpt, .fallback = "200", .min = 0, .max = kMaxCount,
   .help = "Characters to generate into the log at the end."},

  {.name = "model.layers", .type = kInteger, .scope = kGpt, .fallback = "4", .min = 1, .max = 1024, .fixed = true,
   .help = "Transformer blocks."},
  {.name = "model.heads", .type = kInteger, .scope = kGpt, .fallback = "4", .min = 1, .max = 1024, .fixed = true,
   .help = "Attention heads; they share `width` equally."},
  {.name = "model.width", .type = kInteger, .scope = kGpt, .fallback = "128", .min = 1, .max = 65536, .fixed = true,
   .help = "The size of an embedding."},
  {.name = "model.context", .type = kInteger, .scope = kGpt, .fallback = "64", .min = 1, .max = kMaxCount, .fixed = true,
   .help = "Characters per sample."},
  {.name = "model.dropout", .type = kNumber, .scope = kGpt, .fallback = "0.0", .min = 0, .max = 0.99,
   .help = "The share of activations dropped in training."},
  {.name = "model.bias", .type = kBool, .scope = kGpt, .fallback = "false", .fixed = true,
   .help = "Biases in the linear and normalisation layers."},

  {.name = "data.path", .type = kPath, .scope = kGpt,
   .help = "A text file, whose characters are the tokens. Required."},
  {.name = "data.val_fraction", .type = kNumber, .scope = kGpt, .fallback = "0.1", .min = 0.0001, .max = 0.9,
   .help = "The share of the text, at its end, that is kept for validation."},

  {.name = "optimizer.lr", .type = kNumber, .scope = kTrain, .fallback = "1e-3", .min = 0,
   .help = "AdamW's learning rate after the warm-up."},
  {.name = "optimizer.min_lr", .type = kNumber, .scope = kTrain, .min = 0,
   .help = "Where the cosine schedule ends. Default: a tenth of `lr`."},
  {.name = "optimizer.warmup_steps", .type = kInteger, .scope = kTrain, .fallback = "100", .min = 0, .max = kMaxSteps,
   .help = "Steps over which the rate rises linearly."},
  {.name = "optimizer.beta1", .type = kNumber, .scope = kTrain, .fallback = "0.9", .min = 0, .max = 0.999999,
   .help = "The decay of the gradient's average."},
  {.name = "optimizer.beta2", .type = kNumber, .scope = kTrain, .fallback = "0.99", .min = 0, .max = 0.999999,
   .help = "The decay of the squared gradient's average."},
  {.name = "optimizer.weight_decay", .type = kNumber, .scope = kTrain, .fallback = "0.1", .min = 0,
   .help = "Applies to matrices only, not to biases and gains."},
  {.name = "optimizer.grad_clip", .type = kNumber, .scope = kTrain, .fallback = "1.0", .min = 0,
   .help = "The largest norm of the whole gradient; 0 is no clipping."},

  {.name = "checkpoint.every", .type = kInterval, .scope = kTrain, .fallback = "250", .min = 0, .max = kMaxSteps,
   .help = "Steps between checkpoints, or a duration; `run_client` follows it too. The trainer's last step always has one; 0 is only then."},
  {.name = "checkpoint.keep", .type = kInteger, .scope = kTrain, .fallback = "3", .min = 1, .max = kMaxCount,
   .help = "How many of the newest checkpoints stay."},
});
// clang-format on

constexpr Key kOwnKey{.name = "*", .type = kAny};
constexpr Key kOwnPath{.name = "data.path", .type = kPathOrUrl};

std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

bool is_open(const Key& key) { return key.name.ends_with(".*"); }

}  // namespace

std::span<const Key> keys() { return kKeys; }

std::string_view table_of(std::string_view name) { return name.substr(0, name.find('.')); }

const Key* find_key(std::string_view name, bool built_in_recipe) {
  const std::string_view table = table_of(name);
  if (table == name) return nullptr;
  const auto* found = std::ranges::find_if(
      kKeys, [&](const Key& key) { return is_open(key) ? table_of(key.name) == table : key.name == name; });
  const bool own = !built_in_recipe && (table == "model" || table == "data");
  if (own) return name == "data.path" ? &kOwnPath : &kOwnKey;
  return found != kKeys.end() ? found : nullptr;
}

std::string suggest_key(std::string_view name) {
  const std::string_view inner = name.substr(name.find('.') + 1);
  if (contains(inner, ".") && find_key(inner, true) != nullptr) {
    return "a line under [" + std::string(table_of(name)) + "] belongs to it; move " + std::string(inner) +
           " above the first table";
  }
  const std::string wanted = lower(name.substr(0, 100));
  const std::string_view leaf = leaf_of(wanted);
  std::string best = "extends";
  size_t best_cost = edit_distance(wanted, best);
  Strings siblings;
  Strings tables;
  for (const Key& key : kKeys) {
    const std::string table(table_of(key.name));
    const bool same_table = table == table_of(wanted);
    if (tables.empty() || tables.back() != table) tables.push_back(table);
    if (same_table) siblings.emplace_back(leaf_of(key.name));
    const std::string candidate =
        is_open(key) ? table + "." + std::string(leaf_of(name)) : std::string(key.name);
    size_t cost = edit_distance(wanted, lower(candidate));
    if (!is_open(key)) {
      // The right word in the wrong table, and the start of the right word, are near misses too.
      cost = std::min(cost, 2 * edit_distance(leaf, leaf_of(key.name)) + 2);
      if (same_table && leaf.size() >= 3 && leaf_of(key.name).starts_with(leaf))
        cost = std::min<size_t>(cost, 2);
    }
    if (cost < best_cost) std::tie(best, best_cost) = std::pair(candidate, cost);
  }
  if (best_cost <= 2 || (best_cost == 3 && leaf.size() > 5)) return "did you mean " + best + "?";
  const std::string own = "; values of your own go in [params]";
  if (siblings.empty()) return "the tables are " + join(tables, ", ") + own;
  return "[" + std::string(table_of(wanted)) + "] has " + join(siblings, ", ") + own;
}

}  // namespace run::config
