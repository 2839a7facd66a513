#include "init/files.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "config/encoding.hpp"

namespace run::init {
namespace {

[[noreturn]] void refuse_existing(const fs::path& file) {
  throw UsageError(file.string() + " exists already",
                   "name another file, as in `run init other.toml`, or add --force");
}

}  // namespace

Conversion convert_file(const std::string& file) {
  constexpr size_t kLargest = size_t{64} << 10;
  std::string bytes;
  try {
    bytes = read_file(file, kLargest + 1);
  } catch (const Error& error) {
    throw UsageError(error.what(), "give --from the script that you would give to sbatch");
  }
  const std::string script = bytes.size() <= kLargest ? config::to_plain_utf8(bytes, file) : "";
  if (bytes.size() > kLargest || contains(script, {"\0", 1}))
    throw UsageError(file + " is not a job script of at most 64 KiB",
                     "give the one that you would give to sbatch");
  return convert_script(script, file, fs::current_path());
}

void check_config_path(const fs::path& file, bool replace) {
  if (file.extension() != ".toml") {
    throw UsageError(
        file.string() + " is not a name for a TOML file",
        is_file(file) ? "to convert it: run init --from " + shell_quote(file.string()) : "end it in .toml");
  }
  if (!replace && fs::exists(fs::symlink_status(file))) refuse_existing(file);
}

void write_config(const fs::path& file, const std::string& text, bool replace) {
  if (replace) return replace_file(file, text);
  if (!create_file(file, text)) refuse_existing(file);
}

}  // namespace run::init
