#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "base/fault.hpp"

// An attempt, as the lead sees it: every worker sends Arrive, and all get Prepare. Each sends Ready once its
// node is set up, and all get Start. A worker sends a Fault if something goes wrong, and then all get Abort.
// Each sends Done once its ranks are gone, and all get Finish.
namespace run::protocol {

struct Arrive {
  int worker = 0;
  int node = 0;
  std::string host;
  std::string master_addr;  // only from the worker of rank 0
  int master_port = 0;
  std::string settings;  // a digest of the worker's config

  bool operator==(const Arrive&) const = default;
};

struct Done {
  bool operator==(const Done&) const = default;
};

struct Ready {
  bool operator==(const Ready&) const = default;
};

struct Prepare {
  std::string run_dir;
  int attempt = 0;
  std::string master_addr;
  int master_port = 0;

  bool operator==(const Prepare&) const = default;
};

struct Start {
  bool operator==(const Start&) const = default;
};

struct Abort {
  bool operator==(const Abort&) const = default;
};

struct Finish {
  int status = 0;  // for the worker to exit with

  bool operator==(const Finish&) const = default;
};

using Message = std::variant<Arrive, Ready, Fault, Done, Prepare, Start, Abort, Finish>;

std::string encode(const Message& message);

// Throws an Error for anything that encode does not make.
Message decode(std::string_view text);

}  // namespace run::protocol
