#include "protocol/dialer.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"

namespace run::protocol {
namespace {

// The coordinator nearly always has the first port, so the others get a later start.
constexpr Duration kStagger{100};

// The pause grows from 2 ms to 2 s, with jitter, so that thousands of workers do not connect at the same
// moment.
Duration pause_after(size_t tries) {
  const double ms = std::min(2 * std::pow(1.4, static_cast<double>(tries)), 2000.0);
  return Duration(std::lround(ms * (0.5 + random_fraction())));
}

}  // namespace

Dialer::Dialer(Loop& loop, std::string host, const std::vector<int>& ports, Credentials credentials,
               Found found)
    : loop_(loop),
      host_(std::move(host)),
      credentials_(std::move(credentials)),
      found_(std::move(found)),
      targets_(ports.size()) {
  for (size_t i = 0; i < ports.size(); ++i) {
    targets_[i].port = ports[i];
    targets_[i].timer = loop.after(kStagger * static_cast<int>(i), [this, i] { dial(targets_[i]); });
  }
}

std::string Dialer::obstacle() const {
  return saw_other_key_ ? "it has another key"
                        : fmt::format("port {}: {}", targets_.front().port, targets_.front().obstacle);
}

void Dialer::dial(Target& target) {
  try {
    if (addresses_.empty()) addresses_ = resolve(host_);
  } catch (const Error& error) {
    return retry(target, error.what());
  }
  Fd socket = start_connect(addresses_[target.tries % addresses_.size()].with_port(target.port));
  if (!socket) return retry(target, errno_text());
  Link::Handlers handlers{
      .opened = [this, &target] { Found{found_}(std::move(target.link)); },  // copied, as it destroys us
      .closed = [this, &target](const std::string& reason) { retry(target, reason); }};
  target.link =
      std::make_unique<Link>(loop_, std::move(socket), Role::kDialer, credentials_, std::move(handlers));
}

void Dialer::retry(Target& target, const std::string& obstacle) {
  // This is only a warning, since the peer that refused our key has not proved that it is the coordinator.
  if (target.link && target.link->keys_differ() && !std::exchange(saw_other_key_, true)) {
    warn("{} and the coordinator on {} have different keys; set RUN_KEY to the same secret on both",
         host_name(), host_);
  }
  target.obstacle = obstacle;
  target.link.reset();
  target.timer = loop_.after(pause_after(target.tries++), [this, &target] { dial(target); });
}

}  // namespace run::protocol
