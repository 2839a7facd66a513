#include "protocol/client.hpp"

#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/socket.hpp"

namespace run::protocol {
namespace {

[[noreturn]] void throw_gone() { throw Error("this rank's worker is gone"); }

}  // namespace

Connection::Connection(const ClientIdentity& identity, bool steps)
    : socket_(connect_locally(identity.socket)) {
  send({{"type", "hello"},
        {"version", kClientVersion},
        {"rank", identity.rank},
        {"world", identity.world},
        {"steps", steps}});
  welcome_ = await("welcome");
}

void Connection::send(const Json& message) const {
  const std::string line = to_line(message) + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) throw_gone();
    if (count > 0) rest.remove_prefix(static_cast<size_t>(count));
  }
}

std::optional<Json> Connection::receive(bool wait) {
  while (!contains(inbox_, "\n")) {
    std::array<char, 4096> buffer;
    const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), wait ? 0 : MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) return std::nullopt;
    if (count == 0 || (count < 0 && errno != EINTR)) throw_gone();
    if (count > 0) inbox_.append(buffer.data(), static_cast<size_t>(count));
  }
  const size_t end = inbox_.find('\n');
  Json message = parse_json(inbox_.substr(0, end));
  inbox_.erase(0, end + 1);
  return message;
}

Json Connection::await(const std::string& type) {
  while (true) {
    if (auto message = receive(/*wait=*/true); message && message->at("type") == type) return *message;
  }
}

Now Stepper::step(int64_t step) {
  ++calls_;
  connection_.send({{"type", "step"}, {"step", step}});
  bool fenced = false;
  while (const auto message = connection_.receive(fenced)) {
    if (message->at("type") == "fence") fenced = true;
    if (message->at("type") != "decision") continue;
    fenced = false;
    if (message->at("checkpoint")) save_at_.insert(message->at("call").get<int64_t>());
    if (message->at("stop")) stop_at_ = message->at("call").get<int64_t>();
  }
  return {save_at_.erase(calls_) > 0, stop_at_ && calls_ >= *stop_at_};
}

void Stepper::alive() const {
  constexpr int kBusySeconds = 10;
  connection_.send(calls_ > 0 ? Json{{"type", "alive"}} : Json{{"type", "busy"}, {"seconds", kBusySeconds}});
}

std::optional<SavedStep> ask_latest(const ClientIdentity& identity) {
  Connection connection(identity);
  connection.send({{"type", "latest"}});
  const Json answer = connection.await("latest");
  if (answer.at("step").is_null()) return std::nullopt;
  return SavedStep{answer.at("step"), answer.at("path").get<std::string>()};
}

void save_together(const ClientIdentity& identity, int64_t step,
                   const std::function<void(const fs::path&)>& write,
                   std::optional<std::chrono::duration<double>> pause) {
  Connection connection(identity);
  connection.send({{"type", "saving"}, {"step", step}});
  try {
    const fs::path staging = connection.welcome().at("staging").get<std::string>() + std::to_string(step);
    create_dir(staging.parent_path());
    create_dir(staging);
    write(staging);
  } catch (const std::exception& error) {
    const bool has_diverged = dynamic_cast<const Diverged*>(&error) != nullptr;
    connection.send({{"type", "failed"}, {"error", error.what()}, {"diverged", has_diverged}});
    throw;
  }
  connection.send({{"type", "saved"}, {"pause", pause ? Json(pause->count()) : Json()}});
  connection.await("committed");
}

Connection declare_busy(const ClientIdentity& identity, std::chrono::duration<double> time) {
  Connection connection(identity);
  connection.send({{"type", "busy"}, {"seconds", time.count()}});
  return connection;
}

}  // namespace run::protocol
