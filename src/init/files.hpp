#pragma once

#include "init/convert.hpp"

// The files that `run init` reads and writes.
namespace run::init {

// Reads an sbatch script and converts it, for a config that is submitted from the current folder.
Conversion convert_file(const std::string& file);

// Throws a UsageError if the name does not end in .toml, or if the file exists and may not be replaced.
void check_config_path(const std::filesystem::path& file, bool replace);

void write_config(const std::filesystem::path& file, const std::string& text, bool replace);

}  // namespace run::init
