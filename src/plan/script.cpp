#include "plan/script.hpp"

#include "plan/setup.hpp"
#include "plan/shell.hpp"
#include "plan/template.hpp"
#include "templates/job.sbatch.hpp"

namespace run::plan {
namespace {

constexpr const char* kCheckDependencies = "\"$_run_dir/bin/run\" supervise \"$_run_dir\" --gate || exit\n";

// That check writes the folder's script again, with the earlier run's checkpoint, and without the check.
constexpr const char* kRunRewrittenScript = "exec bash \"$_run_dir/job.sbatch\"\n";

// Directives have quoting rules of their own: double quotes group, and a backslash escapes.
std::string directive_quote(const std::string& value) {
  if (shell_quote(value) == value) return value;
  return '"' + backslash_escaped(value, "\\\"") + '"';
}

std::string write_option(Option option, std::string (*quote)(const std::string&)) {
  if (option.value) option.value = quote(*option.value);
  return join(option.words(), " ");
}

}  // namespace

std::string render_directives(const Options& options) {
  Strings lines;
  for (const Option& option : options) lines.push_back("#SBATCH " + write_option(option, directive_quote));
  return join(lines, "\n");
}

std::string render_script(const Job& job, bool has_dependencies) {
  Strings srun;
  for (const Option& option : job.srun) srun.push_back(write_option(option, script_quote));
  const std::string check =
      std::string(kCheckDependencies) + (job.uses_earlier_run ? kRunRewrittenScript : "");
  return fill(templates::job_sbatch, {{"directives", render_directives(job.sbatch)},
                                      {"dir", script_quote(job.run_dir)},
                                      {"id", job.run_id},
                                      {"setup", (has_dependencies ? check : "") + job.setup},
                                      {"srun", join(srun, " ")}});
}

Strings local_command(const config::Config& config, const std::filesystem::path& run_dir,
                      const std::string& run_id) {
  const std::string run = run_dir / "bin/run";
  Strings words{run,  "supervise", "--local", run_dir,   "--run-id=" + run_id,
                "--", run,         "worker",  "--local", run_dir};
  const std::string setup = job_setup(config, run_dir, run_id, /*local=*/true);
  if (setup.empty()) return words;
  std::ranges::transform(words, words.begin(), shell_quote);
  return {"bash", "-c", "_run_dir=" + words.back() + "\n" + setup + "exec " + join(words, " ")};
}

}  // namespace run::plan
