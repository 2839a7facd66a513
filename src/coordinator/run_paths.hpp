#pragma once

#include "protocol/messages.hpp"
#include "store/run_folder.hpp"

namespace run::coordinator {

// What the coordinator tells every worker of the run folder.
protocol::Prepare read_for_nodes(const store::RunFolder& folder, int attempt);

}  // namespace run::coordinator
