#pragma once

#include "config/config.hpp"
#include "layout/layout.hpp"
#include "protocol/client.hpp"
#include "run/session.hpp"
#include "store/run_folder.hpp"

namespace run {

struct Session::Impl {
  const config::Config& settings;
  Config config;
  layout::Layout place;
  store::RunFolder folder;
  int attempt;
  c10::Device device;
  Group world;
  std::optional<protocol::ClientIdentity> worker;  // if one started this rank
};

}  // namespace run
