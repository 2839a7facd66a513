#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/socket.hpp"
#include "protocol/link.hpp"

namespace run::protocol {

// Connects to the coordinator. It tries all possible ports in parallel, so that another program that holds
// one of them and never answers causes no delay.
class Dialer {
 public:
  using Found = std::function<void(std::unique_ptr<Link>)>;

  // `found` gets an open link, and should destroy the dialer.
  Dialer(Loop& loop, std::string host, const std::vector<int>& ports, Credentials credentials, Found found);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;

  // Why no connection has succeeded so far.
  std::string obstacle() const;
  const std::string& host() const { return host_; }
  bool saw_other_key() const { return saw_other_key_; }

 private:
  struct Target {
    int port = 0;
    size_t tries = 0;
    std::string obstacle = "it did not answer";
    std::unique_ptr<Link> link;
    Loop::Handle timer;
  };

  void dial(Target& target);
  void retry(Target& target, const std::string& obstacle);

  Loop& loop_;
  std::string host_;
  std::vector<Address> addresses_;
  Credentials credentials_;
  Found found_;
  std::vector<Target> targets_;
  bool saw_other_key_ = false;
};

}  // namespace run::protocol
