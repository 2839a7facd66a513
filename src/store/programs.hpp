#pragma once

#include <optional>
#include <string>

#include "store/run_folder.hpp"

// The programs that a run keeps in its bin folder, so that no upgrade can change them.
namespace run::store {

// Copies the program to bin/NAME. If the run `peer` has an identical copy, it makes a hard link to that.
void keep_program(const RunFolder& folder, const fs::path& source, const std::string& name,
                  const std::optional<RunFolder>& peer = std::nullopt);

// Gives the run this version of run_client.py and run_frameworks/.
void keep_client(const RunFolder& folder, const std::optional<RunFolder>& peer = std::nullopt);

// Gives the folder the copy of a program that another folder has, as a hard link if the file system allows.
void share_program(const RunFolder& folder, const RunFolder& source, const std::string& name);

}  // namespace run::store
