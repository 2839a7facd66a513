#pragma once

#include <string>
#include <vector>

#include "protocol/auth.hpp"
#include "worker/assignment.hpp"

// What the workers of an attempt each work out alike, to find their coordinator and be let in.
namespace run::worker {

std::vector<int> coordinator_ports(const layout::Layout& task);

protocol::Credentials credentials_for(const Assignment& job);

// Of the settings that all workers must agree on.
std::string digest(const config::Config& config);

}  // namespace run::worker
