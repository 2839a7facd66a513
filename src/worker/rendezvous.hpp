#pragma once

#include <string>
#include <vector>

#include "protocol/auth.hpp"
#include "worker/assignment.hpp"

// The values that every worker computes in the same way, to find the coordinator and be admitted by it.
namespace run::worker {

std::vector<int> coordinator_ports(const layout::Layout& task);

protocol::Credentials credentials_for(const Assignment& job);

// A digest of the settings that all workers must agree on.
std::string digest(const config::Config& config);

}  // namespace run::worker
