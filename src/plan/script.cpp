#include "plan/script.hpp"

#include <map>

#include "templates/job.sbatch.hpp"

namespace run::plan {
namespace {

// Directives have quoting rules of their own: double quotes group, and a backslash escapes.
std::string directive_quote(const std::string& value) {
  if (shell_quote(value) == value) return value;
  return "\"" + replace_all(replace_all(value, "\\", "\\\\"), "\"", "\\\"") + "\"";
}

// Single quotes would do, but shellcheck takes some of what they hold for mistakes.
std::string script_quote(const std::string& value) {
  const bool suspect = value.find_first_of("$`\\") != std::string::npos || contains(value, "\u2018") ||
                       contains(value, "\u2019");
  if (!suspect) return shell_quote(value);
  std::string quoted = "\"";
  for (const char c : value) quoted += contains("$`\\\"", {&c, 1}) ? std::string{'\\', c} : std::string{c};
  return quoted + "\"";
}

std::string write_option(Option option, std::string (*quote)(const std::string&)) {
  if (option.value) option.value = quote(*option.value);
  return join(option.words(), " ");
}

// Replaces each {{name}} in one pass, so that a value is never read as a template.
std::string fill(std::string_view text, const std::map<std::string_view, std::string>& values) {
  std::string result;
  for (size_t open = text.find("{{"); open != std::string_view::npos; open = text.find("{{")) {
    const size_t close = text.find("}}", open);
    result.append(text.substr(0, open)).append(values.at(text.substr(open + 2, close - open - 2)));
    text.remove_prefix(close + 2);
  }
  return result.append(text);
}

}  // namespace

std::string render_script(const Job& job) {
  Strings directives;
  Strings srun;
  for (const Option& option : job.sbatch)
    directives.push_back("#SBATCH " + write_option(option, directive_quote));
  for (const Option& option : job.srun) srun.push_back(write_option(option, script_quote));
  return fill(templates::job_sbatch, {{"directives", join(directives, "\n")},
                                      {"dir", script_quote(job.run_dir)},
                                      {"srun", join(srun, " ")}});
}

}  // namespace run::plan
