#include "diagnose/log_patterns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ranges>

#include "base/text.hpp"
#include "diagnose/faults.hpp"

namespace run::diagnose {
namespace {

using enum Blame;

struct Pattern {
  std::string_view phrases;  // lower case, separated by |
  Blame blame;
  std::string_view hint;
  Symptom symptom = Symptom::kKnownCause;
  const char* cause = nullptr;  // if it replaces the fault's own
};

// The first pattern that matches is used.
constexpr auto kPatterns = std::to_array<Pattern>({
    {"cuda out of memory|hip out of memory|cuda error: out of memory|cublas_status_alloc_failed", kNone,
     "a GPU ran out of memory: use a smaller batch or model, or more GPUs"},
    {"uncorrectable ecc|uncorrectable nvlink|fallen off the bus|gpu is lost|cuda unknown error|"
     "busy or unavailable|on each node, but finds",
     kNode, "a GPU of this node is missing or faulty; if it stays so, tell the cluster's staff"},
    {"illegal memory access|device-side assert|misaligned address|unspecified launch failure", kMaybe,
     "a GPU kernel failed, most often because of an index out of range; CUDA_LAUNCH_BLOCKING=1 in [env] "
     "shows which"},
    {"insufficient shared memory|killed by signal: bus error|unable to allocate shared memory|unable to "
     "write to file </torch_",
     kNone,
     "the data loaders ran out of shared memory: use fewer workers or a lower prefetch_factor, or give a "
     "container the node's /dev/shm"},
    {"disk quota exceeded", kNone, kQuotaHint, Symptom::kKnownCause, cause::kStorage},
    {"no space left on device|pytorchstreamwriter failed writing|unexpected pos ", kNone,
     "the disk or your quota is full: free some space or lower checkpoint.keep, then resume; the older "
     "checkpoints are intact"},
    {"too many open files|received 0 items of ancdata", kNone,
     "the program ran out of file descriptors, as data loaders often do: put `ulimit -n hard` in setup.rank, "
     "or call torch.multiprocessing.set_sharing_strategy(\"file_system\")"},
    {"dataloader worker (pid", kNone,
     "a data loader's worker died, most often for lack of memory: raise resources.memory, or use fewer "
     "workers; with num_workers=0 its own error shows"},
    {"dataloader timed out", kNone,
     "a data loader's worker was slower than the loader's `timeout`: check the file system that holds the "
     "data, or raise it"},
    {"cannot re-initialize cuda in forked subprocess", kNone,
     "a data loader's worker used the GPU: keep the dataset on the CPU, or pass "
     "multiprocessing_context=\"spawn\""},
    {"expected to have finished reduction|were not used in producing the loss", kNone,
     "some parameters got no gradient: freeze them, or have DDP look for them, with "
     "strategy=\"ddp_find_unused_parameters_true\" in Lightning or ddp_find_unused_parameters=True in "
     "Trainer"},
    {"does not match the world size|in lightning, but the|but your machine only has", kNone,
     "Lightning's devices and num_nodes differ from [resources]: make them match, or leave them out and set "
     "run.framework = \"auto\""},
    {"no valid checkpoint found in output directory", kNone,
     "resume_from_checkpoint=True needs a checkpoint, which a new run lacks: drop it, since run.framework = "
     "\"auto\" resumes by itself"},
    {"already exists and is not empty", kNone,
     "the script refuses an output folder that is in use, as it is after a restart: pass its "
     "--overwrite_output_dir"},
    {"weights only load failed", kNone,
     "torch.load refuses a checkpoint that holds other objects than tensors: if the file is your own, load "
     "it with weights_only=False"},
    {"couldn't connect to 'https://huggingface|localentrynotfounderror|offlinemodeisenabled", kNone,
     "the node cannot reach the Hugging Face Hub: download the files on a login node first, and set "
     "HF_HUB_OFFLINE = \"1\" in [env]"},
    {"gatedrepoerror|access a gated repo", kNone,
     "that model needs your Hugging Face token: export HF_TOKEN before you submit"},
    {"no api key configured|api_key not configured|run initialization has timed out", kNone,
     "Weights & Biases cannot be reached from the node: set WANDB_MODE = \"offline\" in [env], or use `run "
     "export`"},
    {"mismatched input '=' expecting", kNone,
     "Hydra takes a value with = in it only in quotes: write \"ckpt_path='{checkpoint}'\" in "
     "recovery.resume_args"},
    {"op.preamble.length|collective mismatch", kNone,
     "the ranks made different collective calls: each must make the same ones, and callbacks must decide "
     "alike"},
    {"collective operation timeout|nccl operation timed out|ms for recv operation|ms for send operation",
     kNone, "a collective timed out: another rank never joined it, or the network between them failed",
     Symptom::kCollectiveTimeout},
    {"ncclremoteerror|remote process exited|connection closed by peer|connection reset by peer|broken pipe|"
     "gloo/transport|connection was likely closed|nccl communicator was aborted",
     kNone, "another rank, or the network between them, went away first; see the other ranks' logs",
     Symptom::kPeerClosed},
    {"ncclsystemerror|ncclinternalerror|net/ib|no socket interface|ibv_", kMaybe,
     "NCCL could not use the network: NCCL_DEBUG = \"INFO\" in [env] shows why, and launch.interface chooses "
     "the interface"},
    {"cuda error|hip error|cudnn_status_|cublas_status_", kMaybe, "", Symptom::kNone},
    {"has taken longer than recovery.setup_timeout", kNone,
     "it took longer than recovery.setup_timeout: find out what it waits for, or raise that"},
    {"input/output error|stale file handle|transport endpoint is not connected", kMaybe,
     "this node could not reach a file system; if it stays so, tell the cluster's staff", Symptom::kNone},
    {"modulenotfounderror|no module named", kNone,
     "a Python package is missing: activate its environment in setup.job, or install it"},
    {"lmod has detected|unable to locate a modulefile|module(s) are unknown", kNone,
     "that module is not on the compute nodes; `module avail` lists those that are"},
    {"command not found|: not found|cannot start ", kNone,
     "a command is missing: check its spelling, and load its module or environment in setup.job"},
    {"error while loading shared libraries|cannot open shared object", kNone,
     "a shared library is missing: load its module in setup.job, or set LD_LIBRARY_PATH"},
});

// These exceptions are bugs in the program. After one of them, earlier lines of the log are not searched,
// since they can only show trouble that the program recovered from.
constexpr std::string_view kProgramBugs =
    "nameerror|syntaxerror|indentationerror|typeerror|attributeerror|keyerror|indexerror|importerror|"
    "valueerror|assertionerror|zerodivisionerror|unboundlocalerror|notimplementederror";

bool has_any(const std::string& text, std::string_view phrases) {
  return contains_any(text, split(phrases, '|'));
}

const Pattern* pattern_in(std::string_view text) {
  const auto* found = std::ranges::find_if(kPatterns, [lowered = lower(text)](const Pattern& pattern) {
    return has_any(lowered, pattern.phrases);
  });
  return found != kPatterns.end() ? found : nullptr;
}

// Returns the last error in the output: Python's "ValueError: ...", an uncaught C++ exception's "what():
// ...", or our own "error: ...".
std::string exception_in(const Strings& lines) {
  constexpr size_t kLongest = 400;
  for (const std::string& whole : lines | std::views::reverse) {
    std::string_view line = whole;
    if (line.starts_with("[rank") && contains(line, "]: ")) line.remove_prefix(line.find("]: ") + 3);
    for (const std::string_view prefix : {"error: ", "  what():  "}) {
      if (line.starts_with(prefix)) return std::string(line.substr(prefix.size(), kLongest));
    }
    const std::string_view name = line.substr(0, line.find(':'));
    const bool is_name = std::ranges::all_of(name, [](char c) { return is_word_char(c) || c == '.'; });
    if (is_name && (name.ends_with("Error") || name.ends_with("Exception")))
      return std::string(line.substr(0, kLongest));
  }
  return "";
}

std::string_view end_of(std::string_view output) {
  constexpr size_t kBytes = 8192;
  return output.substr(output.size() - std::min(output.size(), kBytes));
}

// NCCL's watchdog aborts the process with a C++ exception. Its frames and the stacks of all Python threads
// follow the message, which may thus be far from the end.
std::string exception_at_end_of(std::string_view output, const Evidence& evidence) {
  const bool has_aborted = evidence.signal == SIGABRT || evidence.status == 128 + SIGABRT;
  const size_t near = output.size() - end_of(output).size();
  const size_t start = has_aborted ? std::min(near, output.rfind("  what():  ")) : near;
  return exception_in(split(output.substr(start), '\n'));
}

}  // namespace

Fault explain(Fault fault, std::string_view output) {
  constexpr size_t kShown = 12;
  fault.log_tail = last_lines(end_of(output), kShown);
  // A rank that was killed from outside printed no error, so an exception in its log is not the cause.
  const bool may_have_printed_error = fault.cause == cause::kExit || fault.evidence.signal == SIGABRT;
  const std::string exception = fault.evidence.exception =
      may_have_printed_error ? exception_at_end_of(output, fault.evidence) : "";
  if (!exception.empty()) {
    fault.detail += ": " + exception;
    fault.blame = kNone;  // it would happen on any node, unless the table says otherwise
  }
  if (fault.cause == cause::kOom) return fault;
  // The other causes have no process of their own, so the error of a library or a system call is in the
  // detail.
  const bool is_by_process = fault.cause == cause::kExit || fault.cause == cause::kSignal;
  const Pattern* named = pattern_in(is_by_process ? exception : fault.detail);
  const bool looks_further =
      named == nullptr && fault.cause != cause::kSignal && !has_any(lower(exception), kProgramBugs);
  const Pattern* pattern = looks_further ? pattern_in(fault.log_tail) : named;
  if (pattern == nullptr) return fault;
  const bool gives_cause = named != nullptr && pattern->cause != nullptr;
  if (fault.hint.empty() || gives_cause) fault.hint = pattern->hint;
  fault.blame = pattern->blame;
  if (gives_cause) fault.cause = pattern->cause;
  if (pattern->symptom == Symptom::kKnownCause ? named != nullptr : is_by_process)
    fault.evidence.symptom = pattern->symptom;
  return fault;
}

}  // namespace run::diagnose
