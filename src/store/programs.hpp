#pragma once

#include <optional>
#include <string>

#include "store/run_folder.hpp"

// The programs that a run keeps in its bin folder, so that no upgrade can change them.
namespace run::store {

// Makes bin/NAME a copy of the program. If the peer has an equal copy, the two share its disk space.
void keep_program(const RunFolder& folder, const fs::path& source, const std::string& name,
                  const std::optional<RunFolder>& peer = std::nullopt);

// Gives the run this version of run_client.py and run_frameworks/.
void keep_client(const RunFolder& folder, const std::optional<RunFolder>& peer = std::nullopt);

}  // namespace run::store
