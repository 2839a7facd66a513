#include "config/keys.hpp"

#include <algorithm>
#include <array>

namespace run::config {
namespace {

using enum Type;
using enum Scope;

constexpr double kMaxCount = 1'000'000;
constexpr double kMaxSteps = 1e12;
constexpr std::string_view kMatch = "optimizer.groups.NAME.match";

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
  {.name = "run.name", .type = kText, .fixed = true,
   .help = "Names the job and the folder of its runs. Default: the config's file name without its extension."},
  {.name = "run.root", .type = kPath, .fallback = "runs", .fixed = true,
   .help = "Where run folders go; every node must see it. The default is in the current folder."},
  {.name = "run.command", .type = kCommand,
   .help = "The program of each rank: a list of arguments, or text for `bash -eo pipefail`. Default: `run-train`."},
  {.name = "run.framework", .type = kText, .fallback = "none", .choices = "none|auto|transformers|lightning",
   .help = "Makes an unchanged Hugging Face Trainer or Lightning script [report, save and resume](frameworks.md). `auto` detects which one the script uses."},
  {.name = "run.monitor", .type = kBool, .fallback = "true",
   .help = "Measures the ranks and their GPUs, and lets you [look inside the live run](slow-or-stuck.md) with `run top`, `stacks`, `shell` and `debug`."},
  {.name = "run.snapshot", .type = kBool,
   .help = "Runs from a copy of the code made when you submit. Default: true for a Slurm job that runs your own program from a git work tree."},
  {.name = "run.snapshot_file_limit", .type = kSize, .fallback = "10M",
   .help = "A larger file is linked into the snapshot, not copied."},
  {.name = "run.snapshot_folder_limit", .type = kSize, .fallback = "200M",
   .help = "An untracked folder with more than this to copy is linked instead."},
  {.name = "run.snapshot_limit", .type = kSize, .fallback = "1G",
   .help = "A snapshot that would copy more than this in all is refused."},
  {.name = "run.require_env", .type = kList,
   .help = "Variables that must be set when you submit, such as a token. Their values are not stored."},

  {.name = "resources.nodes", .type = kInteger, .fallback = "1", .min = 1, .max = kMaxCount,
   .help = "The number of nodes. `--local` uses one."},
  {.name = "resources.min_nodes", .type = kInteger, .min = 1, .max = kMaxCount,
   .help = "Starts with as few nodes as this, and goes on with as few [after a loss](flexible-jobs.md#fewer-nodes). Default: `nodes`."},
  {.name = "resources.gpus_per_node", .type = kInteger, .fallback = "0", .min = 0, .max = 1024,
   .help = "GPUs on each node."},
  {.name = "resources.gpu_type", .type = kText,
   .help = "Slurm's name for the GPU model, such as `h100`."},
  {.name = "resources.ranks_per_node", .type = kInteger, .min = 1, .max = 1024,
   .help = "Ranks on each node. Default: one per GPU, else 1."},
  {.name = "resources.cpus_per_rank", .type = kInteger, .min = 1, .max = 4096,
   .help = "CPUs, and therefore threads, for each rank. Default: the cluster's, which is usually one CPU for each task, or an equal share of a local machine."},
  {.name = "resources.memory", .type = kSize,
   .help = "Memory on each node; `\"0\"` is all of it. Default: the cluster's."},
  {.name = "resources.memory_per_gpu", .type = kSize,
   .help = "Memory for each GPU, in place of `memory`."},
  {.name = "resources.time", .type = kTimeLimit,
   .help = "The job's time limit, rounded up to minutes, or `\"unlimited\"`. Default: the partition's."},
  {.name = "resources.min_time", .type = kDuration,
   .help = "The shortest time limit that Slurm may give the job, if it can then [start sooner](flexible-jobs.md#less-time)."},
  {.name = "resources.total_time", .type = kDuration,
   .help = "The time limit for all of the run's attempts together. The run stops when it is reached. Default: no limit."},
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
  {.name = "slurm.max_parallel", .type = kInteger, .min = 1, .max = kMaxCount,
   .help = "The maximum number of a sweep's points that run at once. Default: as many as Slurm starts; with `--local` or `--here`, `sweep.pack`."},
  {.name = "slurm.sbatch_args", .type = kList,
   .help = "More sbatch options, such as `[\"--mail-type=END\"]`."},
  {.name = "slurm.srun_args", .type = kList, .help = "More srun options."},

  {.name = "launch.tasks", .type = kText, .fallback = "per-rank", .choices = "per-rank|per-node",
   .help = "`per-rank` starts one Slurm task and worker for each rank. `per-node` starts one for each node, which starts all of the node's ranks."},
  {.name = "launch.timeout", .type = kDuration, .fallback = "10m",
   .help = "How long the workers wait for each other."},
  {.name = "launch.wrapper", .type = kList,
   .help = "A prefix for each rank's command: `[\"apptainer\", \"exec\", \"--nv\", \"image.sif\"]`."},
  {.name = "launch.interface", .type = kText,
   .help = "The network interface, such as `ib0`, for the master's address, NCCL and Gloo."},
  {.name = "launch.node_rank", .type = kInteger, .min = 0, .max = kMaxCount,
   .help = "Without Slurm: which of the `resources.nodes` machines this is, from 0. Needs `master_addr`."},
  {.name = "launch.master_addr", .type = kText,
   .help = "The address at which the other nodes reach the first node. `{first_host}` is Slurm's name for that node."},
  {.name = "launch.master_port", .type = kInteger, .min = 1, .max = 65535,
   .help = "Used as given, like `MASTER_PORT`. Default: 20000 + job id % 9000, or the next free port."},
  {.name = "launch.share_gpus", .type = kBool, .fallback = "false",
   .help = "Allows more ranks than GPUs on a node."},
  {.name = "launch.shield", .type = kBool, .fallback = "true",
   .help = "On clusters that track jobs without cgroups, keeps Slurm's signals [from reaching the ranks](recovery.md#slurms-own-signals)."},

  {.name = "recovery.restart", .type = kBool,
   .help = "Whether the program resumes from its checkpoint when it is restarted. Default: true if it uses `run_client`, `run::train` or `checkpoint_glob`."},
  {.name = "recovery.max_restarts", .type = kInteger, .fallback = "3", .min = 0, .max = kMaxCount,
   .help = "The maximum number of restarts after failures without a new checkpoint in between."},
  {.name = "recovery.warm_start", .type = kSwitch, .fallback = "auto",
   .help = "Keeps a Python process [ready for each rank](speed.md#warm-starts), with its imports done. `true` does so even if that runs `setup.rank` or an unknown wrapper early."},
  {.name = "recovery.heartbeat_timeout", .type = kDuration, .fallback = "10s",
   .help = "A node that has not answered for this long is lost. At least 1s. For over 4,000 tasks, the default is 1s for every 400."},
  {.name = "recovery.hang_timeout", .type = kTimeLimit, .fallback = "10m",
   .help = "The longest time allowed between two training steps, or `\"unlimited\"`."},
  {.name = "recovery.start_timeout", .type = kTimeLimit, .fallback = "1h",
   .help = "For a program that reports steps, the longest time allowed until its first training step, or `\"unlimited\"`."},
  {.name = "recovery.silence_timeout", .type = kTimeLimit,
   .help = "The longest time with no output from any rank, for a program that reports no steps. Default: no limit."},
  {.name = "recovery.storage_timeout", .type = kTimeLimit, .fallback = "1h",
   .help = "How long the ranks or a checkpoint's commit may wait for a [stalled file system](recovery.md#storage), or `\"unlimited\"`."},
  {.name = "recovery.setup_timeout", .type = kTimeLimit,
   .help = "How long each of `setup.job`, `setup.node` and `setup.rank` may take. Default: no limit; `run init` writes 1h."},
  {.name = "recovery.stop_margin", .type = kDuration, .fallback = "2m",
   .help = "How long before the time limit a resumable program is stopped; at most a third of the limit. It grows [if saves need longer](speed.md#saving-in-time)."},
  {.name = "recovery.stop_signal", .type = kText, .fallback = "TERM", .choices = "TERM|INT|HUP|QUIT|USR1|USR2",
   .help = "The signal that tells a program that reports no steps to save and exit."},
  {.name = "recovery.stop_timeout", .type = kDuration, .fallback = "90s",
   .help = "How long a program has to stop before it is killed, not counting the time in which it saves."},
  {.name = "recovery.checkpoint_glob", .type = kText,
   .help = "The program's own checkpoints, inside the run folder: `\"{run_dir}/ckpt/*.pt\"`."},
  {.name = "recovery.resume_args", .type = kList,
   .help = "Appended to the command if there is such a checkpoint: `[\"--resume\", \"{checkpoint}\"]`."},
  {.name = "recovery.on_nan", .type = kText, .fallback = "warn", .choices = "warn|fail",
   .help = "Whether a loss that is [not finite](recovery.md#a-loss-that-is-not-finite) is reported, or also ends the run."},
  {.name = "recovery.on_slow_rank", .type = kText, .fallback = "warn", .choices = "warn|replace|ignore",
   .help = "Whether a [slow rank](slow-or-stuck.md#slow-ranks) is reported, or its node is also replaced if that pays."},
  {.name = "recovery.debug_timeout", .type = kDuration, .fallback = "8m",
   .help = "How long a rank at a [breakpoint](slow-or-stuck.md#run-debug) waits for your next command before it continues. The default is below the 10 minutes for which NCCL lets the other ranks wait."},
  {.name = "recovery.avoid_bad_nodes", .type = kBool, .fallback = "true",
   .help = "Keeps the job off the nodes that your earlier runs [found to be bad](recovery.md#bad-nodes-are-remembered), and adds those that this run finds."},
  {.name = "recovery.remember_nodes_for", .type = kDuration, .fallback = "1d",
   .help = "How long your later runs avoid a node that this run has found to be bad."},

  {.name = "metrics.from_log", .type = kList,
   .help = "Reads steps and metrics [from the program's output](metrics.md#from-the-log): `[\"iter {step}: loss {loss}\"]`."},
  {.name = "metrics.log_rank", .type = kInteger, .min = 0, .max = 1e9,
   .help = "The rank whose output `from_log` reads. Default: rank 0, or the last rank if only its output matches."},
  {.name = "metrics.from_tensorboard", .type = kText,
   .help = "Reads steps and metrics [from the event files](metrics.md#from-tensorboard-files) that the program writes under this folder: `\"{run_dir}/tb\"`."},

  {.name = "notify.command", .type = kCommand,
   .help = "Runs once when the run [ends](recovery.md#being-told), with `RUN_STATE` and `RUN_REASON` set."},

  {.name = "evaluate.config", .type = kPath,
   .help = "The config of an [evaluation](next-runs.md#evaluations), which is submitted as a run of its own and gets `{after.checkpoint}`."},
  {.name = "evaluate.every", .type = kInteger, .min = 1, .max = kMaxSteps,
   .help = "Also evaluates the first checkpoint at or after each multiple of this many steps. Default: only the last, when the run completes."},

  {.name = "after.run_dir", .type = kPath,
   .help = "The folder of [the run that this one follows](next-runs.md#one-run-after-another). `--after` and `[evaluate]` set it."},
  {.name = "after.checkpoint", .type = kPath,
   .help = "That run's checkpoint. Default: its newest."},

  {.name = "env.*", .type = kVariable, .help = "Variables for every rank."},
  {.name = "setup.job", .type = kList, .help = "Lines of bash for the job script. What they export reaches every rank."},
  {.name = "setup.node", .type = kList, .help = "Lines of bash, run once on each node of an allocation, before any rank starts."},
  {.name = "setup.rank", .type = kList, .help = "Lines of bash, run in each rank before its command, inside the wrapper."},
  {.name = "params.*", .type = kAny, .help = "Your own values, for placeholders and for your program to read."},

  {.name = "sweep.metric", .type = kText,
   .help = "The metric that ranks the points, and by which `early_stop` compares them. Default: `val_loss`, or else `loss`."},
  {.name = "sweep.goal", .type = kText, .choices = "auto|min|max",
   .help = "Whether the lowest or the highest value of `metric` is best. Default: `auto`, which is `max` for a name with `acc` in it, else `min`."},
  {.name = "sweep.rank_by", .type = kText, .choices = "last|best",
   .help = "Whether a point's last or its best value of `metric` counts. Default: `last`."},
  {.name = "sweep.average_over", .type = kText,
   .help = "A swept key, such as `train.seed`. Points that differ only in it form a group, and the groups are ranked by their mean."},
  {.name = "sweep.samples", .type = kInteger, .min = 1, .max = 10'000,
   .help = "The number of [random draws](sweeps.md#random-draws)."},
  {.name = "sweep.seed", .type = kInteger, .min = 0,
   .help = "Makes the draws repeatable. Default: a random seed, which is printed and kept in `sweep.json`."},
  {.name = "sweep.early_stop.first_step", .type = kInteger, .min = 1, .max = kMaxSteps,
   .help = "Turns on [early stopping](sweeps.md#early-stopping), and is the first step at which the points are compared."},
  {.name = "sweep.early_stop.keep_one_in", .type = kInteger, .min = 2, .max = kMaxCount,
   .help = "With N, the best 1/N of the points go on, and each comparison is at N times the step of the last. Default: 3."},
  {.name = "sweep.pack", .type = kInteger, .min = 1, .max = 1024,
   .help = "How many points run [side by side](sweeps.md#packing) in one job's resources. Default: 1."},
  {.name = "sweep.points", .type = kAny,
   .help = "A list of tables, each with the keys of one point of a [sweep](sweeps.md)."},
  {.name = "sweep.*", .type = kAny,
   .help = "A key with a list of values, as in `\"optimizer.lr\" = [1e-3, 3e-4]`. Each combination is a run. With `samples`, a key may have a distribution instead: `{ log_uniform = [1e-5, 1e-2] }`."},

  {.name = "train.recipe", .type = kText, .scope = kTrain, .fallback = "gpt", .choices = "gpt|classifier", .fixed = true,
   .help = "The model that `run-train` trains."},
  {.name = "train.mode", .type = kText, .scope = kTrain, .fallback = "fit", .choices = "fit|test|sample",
   .help = "`test` evaluates the run's newest checkpoint, or else `weights`, and trains nothing. `sample` only loads the weights and generates text."},
  {.name = "train.weights", .type = kPath, .scope = kTrain,
   .help = "Weights for a run that has no checkpoint of its own: a safetensors file, a checkpoint or a run folder."},
  {.name = "train.strict_weights", .type = kBool, .scope = kTrain, .fallback = "true",
   .help = "Whether names or shapes in `weights` that differ from the model's are an error, or are listed and left out."},
  {.name = "train.steps", .type = kInteger, .scope = kTrain, .fallback = "1000", .min = 1, .max = kMaxSteps,
   .help = "The total number of optimizer steps. For your own loop, it is where the progress bar ends. With `epochs` there is no default, and training ends at whichever limit comes first."},
  {.name = "train.epochs", .type = kInteger, .scope = kTrain, .min = 1, .max = kMaxCount,
   .help = "Passes over the training data."},
  {.name = "train.batch_size", .type = kInteger, .scope = kTrain, .fallback = "16", .min = 1, .max = 1e9,
   .help = "Samples per step over all ranks. It must be a multiple of the number of ranks."},
  {.name = "train.accumulation", .type = kInteger, .scope = kTrain, .fallback = "1", .min = 1, .max = kMaxCount,
   .help = "Gradient accumulation: the number of micro-batches that a rank splits its share of a batch into, to save memory. The batch size stays the same."},
  {.name = "train.seed", .type = kInteger, .scope = kTrain, .fallback = "1337", .min = -1,
   .help = "The seed for the initial weights, the data order and dropout. -1 picks a random seed, and records it in the run's `config.toml`."},
  {.name = "train.shuffle", .type = kBool, .scope = kTrain, .fallback = "true",
   .help = "Shuffles the training samples in each epoch."},
  {.name = "train.prefetch", .type = kInteger, .scope = kTrain, .fallback = "2", .min = 0, .max = 1024,
   .help = "Batches that a second thread reads ahead, from a dataset that [allows it](library.md#data)."},
  {.name = "train.log_every", .type = kInteger, .scope = kTrain, .fallback = "10", .min = 1, .max = kMaxSteps,
   .help = "Steps between lines of metrics."},
  {.name = "train.validate_every", .type = kInteger, .scope = kTrain, .fallback = "0", .min = 0, .max = kMaxSteps,
   .help = "Steps between passes over the whole validation split. The last step is always validated. 0 validates only then, or after each epoch if `epochs` is set."},
  {.name = "train.monitor", .type = kText, .scope = kTrain, .fallback = "val_loss",
   .help = "The validation metric that `patience` and `checkpoint.keep_best` compare."},
  {.name = "train.monitor_goal", .type = kText, .scope = kTrain, .fallback = "auto", .choices = "auto|min|max",
   .help = "`auto` is `max` for a name with `acc` in it, else `min`."},
  {.name = "train.patience", .type = kInteger, .scope = kTrain, .min = 1, .max = kMaxCount,
   .help = "Early stopping: ends training after this many validations in a row without improvement. Default: never."},
  {.name = "train.min_delta", .type = kNumber, .scope = kTrain, .fallback = "0.0", .min = 0,
   .help = "For `patience`, an improvement counts only if it is larger than this."},
  {.name = "train.precision", .type = kText, .scope = kTrain, .fallback = "fp32", .choices = "fp32|bf16|fp16",
   .help = "The autocast type of the forward pass; the weights keep their type. `fp16` scales the loss."},
  {.name = "train.tf32", .type = kBool, .scope = kTrain,
   .help = "TensorFloat-32 in CUDA's matrix products and convolutions. Default: LibTorch's, which is for convolutions only."},
  {.name = "train.matmul_precision", .type = kText, .scope = kTrain, .choices = "highest|high|medium",
   .help = "As `torch.set_float32_matmul_precision`. For matrix products it overrides `tf32`."},
  {.name = "train.cudnn_benchmark", .type = kBool, .scope = kTrain, .fallback = "false",
   .help = "Has cuDNN time its algorithms for each new shape, and take the fastest."},
  {.name = "train.deterministic", .type = kBool, .scope = kTrain, .fallback = "false",
   .help = "Allows only deterministic algorithms; an operation that has none fails."},
  {.name = "train.device", .type = kText, .scope = kTrain, .fallback = "auto", .choices = "auto|cpu|cuda",
   .help = "`auto` is CUDA if the run asks for GPUs, else the CPU."},
  {.name = "train.backend", .type = kText, .scope = kTrain, .fallback = "auto", .choices = "auto|nccl|gloo",
   .help = "`auto` is NCCL on GPUs, and Gloo on CPUs."},
  {.name = "train.collective_timeout", .type = kDuration, .scope = kTrain, .fallback = "30m",
   .help = "How long a rank waits for the others in one collective."},
  {.name = "train.bucket_size", .type = kSize, .scope = kTrain, .fallback = "25M",
   .help = "The size of the gradient bucket for one all-reduce. The first bucket holds at most 1M, so that its all-reduce starts early."},
  {.name = "train.sync_buffers", .type = kBool, .scope = kTrain, .fallback = "true",
   .help = "Broadcasts rank 0's buffers after every step. If false, they are broadcast only for validation and checkpoints."},
  {.name = "train.force_collectives", .type = kBool, .scope = kTrain, .fallback = "false",
   .help = "Uses NCCL or Gloo even with one rank, to check an installation."},
  {.name = "train.tensorboard", .type = kBool, .scope = kTrain, .fallback = "true",
   .help = "Writes the metrics to `tensorboard/` too, for any kind of program."},
  {.name = "train.print_config", .type = kBool, .scope = kTrain, .fallback = "false",
   .help = "Prints every setting at the start."},
  {.name = "train.profile_steps", .type = kInteger, .scope = kTrain, .fallback = "0", .min = 0, .max = kMaxSteps,
   .help = "Steps of rank 0 to trace into `profile/`, in each attempt."},
  {.name = "train.profile_after", .type = kInteger, .scope = kTrain, .fallback = "3", .min = 0, .max = kMaxSteps,
   .help = "Steps of the attempt that pass before the trace begins."},
  {.name = "train.sample_length", .type = kInteger, .scope = kGpt, .fallback = "200", .min = 0, .max = kMaxCount,
   .help = "Tokens to generate into the log at the end."},
  {.name = "train.prompt", .type = kVariable, .scope = kGpt,
   .help = "The text that the sample continues. Default: the start of the validation split."},
  {.name = "train.temperature", .type = kNumber, .scope = kGpt, .fallback = "0.8", .min = 0, .max = 100,
   .help = "The sampling temperature. 0 always takes the most likely token."},

  {.name = "model.dropout", .type = kNumber, .scope = kRecipe, .fallback = "0.0", .min = 0, .max = 0.99,
   .help = "The dropout probability."},
  {.name = "model.layers", .type = kInteger, .scope = kGpt, .fallback = "4", .min = 1, .max = 1024, .fixed = true,
   .help = "Transformer blocks."},
  {.name = "model.heads", .type = kInteger, .scope = kGpt, .fallback = "4", .min = 1, .max = 1024, .fixed = true,
   .help = "Attention heads; they share `width` equally."},
  {.name = "model.width", .type = kInteger, .scope = kGpt, .fallback = "128", .min = 1, .max = 65536, .fixed = true,
   .help = "The size of an embedding."},
  {.name = "model.context", .type = kInteger, .scope = kGpt, .fallback = "64", .min = 1, .max = kMaxCount, .fixed = true,
   .help = "Tokens per sample."},
  {.name = "model.bias", .type = kBool, .scope = kGpt, .fallback = "false", .fixed = true,
   .help = "Biases in the linear and normalisation layers."},
  {.name = "model.vocabulary", .type = kInteger, .scope = kGpt, .min = 1, .max = 65536, .fixed = true,
   .help = "The number of different tokens in token files. Default: what `meta.pkl` says, else 50304."},
  {.name = "model.channels", .type = kInteger, .scope = kClassifier, .fallback = "16", .min = 1, .max = 4096, .fixed = true,
   .help = "Channels of the first convolution; the second has twice as many."},
  {.name = "model.hidden", .type = kInteger, .scope = kClassifier, .fallback = "128", .min = 1, .max = 65536, .fixed = true,
   .help = "The width of the layer after the convolutions."},

  {.name = "data.path", .type = kPath, .scope = kRecipe,
   .help = "For `gpt` a text file, or a folder of token files; for `classifier` a folder of IDX files. Required."},
  {.name = "data.val_fraction", .type = kNumber, .scope = kRecipe, .fallback = "0.1", .min = 0.0001, .max = 0.9,
   .help = "The fraction of the text or of the training images that is held out for validation. It is taken from the end."},

  {.name = "optimizer.kind", .type = kText, .scope = kTrain, .fallback = "adamw", .choices = "adamw|sgd", .per_group = true,
   .help = "The optimizer, which works as in PyTorch."},
  {.name = "optimizer.lr", .type = kNumber, .scope = kTrain, .fallback = "1e-3", .min = 0, .per_group = true,
   .help = "The learning rate after the warm-up."},
  {.name = "optimizer.schedule", .type = kText, .scope = kTrain, .fallback = "cosine", .choices = "constant|cosine|linear|step", .per_group = true,
   .help = "How the learning rate decays after the warm-up."},
  {.name = "optimizer.min_lr", .type = kNumber, .scope = kTrain, .min = 0, .per_group = true,
   .help = "The final learning rate of `cosine` and `linear`. Default: a tenth of `lr`."},
  {.name = "optimizer.warmup_steps", .type = kInteger, .scope = kTrain, .fallback = "100", .min = 0, .max = kMaxSteps, .per_group = true,
   .help = "Steps over which the learning rate rises linearly."},
  {.name = "optimizer.drop_every", .type = kInteger, .scope = kTrain, .min = 1, .max = kMaxSteps, .per_group = true,
   .help = "For `step`: the steps between two drops of the rate, counted from the end of the warm-up."},
  {.name = "optimizer.drop_factor", .type = kNumber, .scope = kTrain, .fallback = "0.1", .min = 0, .max = 1, .per_group = true,
   .help = "For `step`: what each drop multiplies the rate by."},
  {.name = "optimizer.beta1", .type = kNumber, .scope = kTrain, .fallback = "0.9", .min = 0, .max = 0.999999, .per_group = true,
   .help = "AdamW's decay rate for the moving average of the gradient."},
  {.name = "optimizer.beta2", .type = kNumber, .scope = kTrain, .fallback = "0.99", .min = 0, .max = 0.999999, .per_group = true,
   .help = "AdamW's decay rate for the moving average of the squared gradient."},
  {.name = "optimizer.eps", .type = kNumber, .scope = kTrain, .fallback = "1e-8", .min = 1e-30, .per_group = true,
   .help = "What AdamW adds to its denominator."},
  {.name = "optimizer.momentum", .type = kNumber, .scope = kTrain, .fallback = "0.9", .min = 0, .max = 0.999999, .per_group = true,
   .help = "SGD's momentum."},
  {.name = "optimizer.nesterov", .type = kBool, .scope = kTrain, .fallback = "false", .per_group = true,
   .help = "Uses Nesterov momentum in SGD."},
  {.name = "optimizer.weight_decay", .type = kNumber, .scope = kTrain, .fallback = "0.1", .min = 0, .per_group = true,
   .help = "Applies to matrices only, not to biases and normalisation weights. For SGD the default is 0."},
  {.name = "optimizer.decay_all", .type = kBool, .scope = kTrain, .fallback = "false", .per_group = true,
   .help = "Applies weight decay to biases and normalisation weights too."},
  {.name = "optimizer.grad_clip", .type = kNumber, .scope = kTrain, .fallback = "1.0", .min = 0,
   .help = "Clips the global gradient norm to this value. 0 turns clipping off."},
  {.name = kMatch, .type = kList, .scope = kTrain,
   .help = "The parameters of a [group](library.md#optimizers), by patterns such as `[\"head.*\"]`. A group may set each key above but `grad_clip`."},

  {.name = "checkpoint.every", .type = kInterval, .scope = kTrain, .fallback = "250", .min = 0, .max = kMaxSteps,
   .help = "Steps between checkpoints, a duration, or [`\"auto\"`](speed.md#how-often-to-save); `run_client` follows it too. The trainer always saves at its last step, and with 0 it saves only then."},
  {.name = "checkpoint.keep", .type = kInteger, .scope = kTrain, .fallback = "3", .min = 1, .max = kMaxCount,
   .help = "How many of the newest checkpoints are kept."},
  {.name = "checkpoint.keep_best", .type = kBool, .scope = kTrain, .fallback = "false",
   .help = "Also keeps the checkpoint with the best `train.monitor`, as `checkpoints/best`; `run_client` follows it too."},
  {.name = "checkpoint.writers", .type = kInteger, .scope = kTrain, .fallback = "64", .min = 1, .max = kMaxCount,
   .help = "The maximum number of ranks that write a checkpoint together. Use 1 where two nodes cannot write to one file."},
});
// clang-format on

constexpr Key kOwnKey{.name = "*", .type = kAny};
constexpr Key kOwnPath{.name = "data.path", .type = kPathOrUrl};

std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

bool is_open(const Key& key) { return key.name.ends_with(".*"); }

// Returns "lr" for "optimizer.groups.NAME.lr", and nothing for a key of another form.
std::optional<std::string> group_leaf(std::string_view name) {
  const Strings parts = split(name, '.');
  const bool in_group = parts.size() == 4 && parts[0] + "." + parts[1] == kGroups;
  return in_group ? std::optional(parts[3]) : std::nullopt;
}

const Key* find_group_key(const std::string& leaf) {
  const auto* found = std::ranges::find_if(kKeys, [&](const Key& key) {
    return (key.per_group || key.name == kMatch) && leaf_of(key.name) == leaf;
  });
  return found != kKeys.end() ? found : nullptr;
}

std::string suggest_group_key() {
  Strings leaves;
  for (const Key& key : kKeys) {
    if (key.per_group) leaves.emplace_back(leaf_of(key.name));
  }
  return "a group is a table like [optimizer.groups.head], with match and any of " + join(leaves, ", ");
}

}  // namespace

std::span<const Key> keys() { return kKeys; }

std::string_view table_of(std::string_view name) { return name.substr(0, name.find('.')); }

const Strings& tables() {
  static const Strings kTables = [] {
    Strings names;
    for (const Key& key : kKeys) {
      if (!has(names, table_of(key.name))) names.emplace_back(table_of(key.name));
    }
    return names;
  }();
  return kTables;
}

const Key* find_key(std::string_view name, bool built_in_recipe) {
  const std::string_view table = table_of(name);
  if (table == name) return nullptr;
  if (const auto leaf = group_leaf(name)) return find_group_key(*leaf);
  const auto* found = std::ranges::find_if(
      kKeys, [&](const Key& key) { return is_open(key) ? table_of(key.name) == table : key.name == name; });
  const bool own = !built_in_recipe && (table == "model" || table == "data");
  if (own) return name == "data.path" ? &kOwnPath : &kOwnKey;
  return found != kKeys.end() ? found : nullptr;
}

std::string_view recipe_of(const Key& key) {
  if (key.scope == kGpt) return "gpt";
  return key.scope == kClassifier ? "classifier" : "";
}

bool higher_is_better(std::string_view metric, std::string_view goal) {
  return goal == "max" || (goal != "min" && contains(metric, "acc"));
}

std::string suggest_key(std::string_view name) {
  if (name.starts_with("optimizer.group")) return suggest_group_key();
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
  for (const Key& key : kKeys) {
    if (key.name == kMatch || key.name == "sweep.*") continue;
    const std::string table(table_of(key.name));
    const bool same_table = table == table_of(wanted);
    if (same_table) siblings.emplace_back(leaf_of(key.name));
    const std::string candidate =
        is_open(key) ? table + "." + std::string(leaf_of(name)) : std::string(key.name);
    size_t cost = edit_distance(wanted, lower(candidate));
    if (!is_open(key)) {
      // The right name in the wrong table, and a prefix of the right name, also count as near misses.
      cost = std::min(cost, 2 * edit_distance(leaf, leaf_of(key.name)) + 2);
      if (same_table && leaf.size() >= 3 && leaf_of(key.name).starts_with(leaf))
        cost = std::min<size_t>(cost, 2);
    }
    if (cost < best_cost) std::tie(best, best_cost) = std::pair(candidate, cost);
  }
  if (best_cost <= 2 || (best_cost == 3 && leaf.size() > 5)) return "did you mean " + best + "?";
  const std::string own = "; values of your own go in [params]";
  if (siblings.empty()) return "the tables are " + join(tables(), ", ") + own;
  return "[" + std::string(table_of(wanted)) + "] has " + join(siblings, ", ") + own;
}

}  // namespace run::config
