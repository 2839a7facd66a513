#include "protocol/messages.hpp"

#include <array>

#include "base/error.hpp"

namespace run::protocol {
namespace {

// In the order of Message's alternatives.
constexpr std::array<std::string_view, std::variant_size_v<Message>> kNames{
    "arrive", "ready", "fault", "done", "prepare", "start", "abort", "finish"};

Json fields(const Arrive& m) {
  return {{"worker", m.worker},
          {"node", m.node},
          {"host", m.host},
          {"master_addr", m.master_addr},
          {"master_port", m.master_port},
          {"settings", m.settings}};
}
Json fields(const Fault& m) { return m; }
Json fields(const Prepare& m) {
  return {{"run_dir", m.run_dir},
          {"attempt", m.attempt},
          {"master_addr", m.master_addr},
          {"master_port", m.master_port}};
}
Json fields(const Finish& m) { return {{"status", m.status}}; }
template <typename Empty>
  requires std::is_empty_v<Empty>
Json fields(const Empty& /*m*/) {
  return Json::object();
}

}  // namespace

std::string encode(const Message& message) {
  Json json = std::visit([](const auto& m) { return fields(m); }, message);
  json["type"] = kNames.at(message.index());
  return to_line(json);
}

Message decode(std::string_view text) {
  try {
    const Json m = Json::parse(text, [](int depth, auto /*event*/, const Json& /*value*/) {
      if (depth > 4) throw Error("it sent a message that nests too deep");
      return true;
    });
    const std::string type = m.at("type");
    if (type == "arrive")
      return Arrive{m.at("worker"),      m.at("node"),        m.at("host"),
                    m.at("master_addr"), m.at("master_port"), m.at("settings")};
    if (type == "fault") return m.get<Fault>();
    if (type == "done") return Done{};
    if (type == "ready") return Ready{};
    if (type == "start") return Start{};
    if (type == "prepare")
      return Prepare{m.at("run_dir"), m.at("attempt"), m.at("master_addr"), m.at("master_port")};
    if (type == "abort") return Abort{};
    if (type == "finish") return Finish{m.at("status")};
    throw Error("it sent a message of unknown type");
  } catch (const Json::exception&) {
    throw Error("it sent a malformed message");
  }
}

}  // namespace run::protocol
