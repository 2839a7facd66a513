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

// From 2 ms up to 2 s, with jitter, so that thousands of workers do not call in step.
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
      lines_(ports.size()) {
  for (size_t i = 0; i < ports.size(); ++i) {
    lines_[i].port = ports[i];
    lines_[i].timer = loop.after(kStagger * static_cast<int>(i), [this, i] { dial(lines_[i]); });
  }
}

std::string Dialer::obstacle() const {
  return saw_other_key_ ? "it has another key"
                        : fmt::format("port {}: {}", lines_.front().port, lines_.front().obstacle);
}

void Dialer::dial(Line& line) {
  try {
    if (addresses_.empty()) addresses_ = resolve(host_);
  } catch (const Error& error) {
    return retry(line, error.what());
  }
  Fd socket = start_connect(addresses_[line.tries % addresses_.size()].with_port(line.port));
  if (!socket) return retry(line, errno_text());
  Link::Handlers handlers{
      .opened = [this, &line] { Found{found_}(std::move(line.link)); },  // a copy, which outlives us
      .closed = [this, &line](const std::string& reason) { retry(line, reason); }};
  line.link =
      std::make_unique<Link>(loop_, std::move(socket), Role::kDialer, credentials_, std::move(handlers));
}

void Dialer::retry(Line& line, const std::string& obstacle) {
  // Only a warning: whoever said so has not proved to be the coordinator.
  if (line.link && line.link->keys_differ() && !std::exchange(saw_other_key_, true)) {
    warn("{} and the coordinator on {} have different keys; set RUN_KEY to the same secret on both",
         host_name(), host_);
  }
  line.obstacle = obstacle;
  line.link.reset();
  line.timer = loop_.after(pause_after(line.tries++), [this, &line] { dial(line); });
}

}  // namespace run::protocol
