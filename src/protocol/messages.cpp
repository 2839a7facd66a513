#include "protocol/messages.hpp"

#include <tuple>

#include "base/error.hpp"

// A message is a JSON list: its place in Message, then its members.
namespace run::protocol {
namespace {

auto members(Arrive& m) {
  return std::tie(m.worker, m.node, m.host, m.master_addr, m.master_port, m.settings);
}
auto members(Prepare& m) {
  return std::tie(m.run_dir, m.attempt, m.master_addr, m.master_port, m.checkpoint, m.work_dir, m.snapshot_of,
                  m.python_path, m.program, m.program_copy, m.run_id);
}
auto members(Heartbeat& m) {
  return std::tie(m.client, m.first_step, m.step, m.quiet_ms, m.busy, m.saving, m.saving_step, m.output,
                  m.finished, m.step_process_died, m.missed_reply);
}
auto members(Metrics& m) { return std::tie(m.line, m.loss_is_finite); }
auto members(LastStep& m) { return std::tie(m.step); }
auto members(Fence& m) { return std::tie(m.stop); }
auto members(Passed& m) { return std::tie(m.calls, m.idle, m.saving); }
auto members(Decision& m) { return std::tie(m.call, m.checkpoint, m.stop, m.signal); }
auto members(Latest& m) { return std::tie(m.step, m.path); }
auto members(Saved& m) {
  return std::tie(m.step, m.rank, m.world, m.repeat, m.steps_made, m.deferred, m.may_be_writing, m.open_file,
                  m.loss_was_finite);
}
auto members(Committed& m) { return std::tie(m.step, m.repeat); }
auto members(RankReport& m) {
  return std::tie(m.rank, m.host, m.calls, m.step, m.frozen, m.waits, m.stack, m.in_commit, m.exception);
}
auto members(Report& m) { return std::tie(m.ranks); }
auto members(Stop& m) { return std::tie(m.signal); }
auto members(Fault& m) { return std::tie(m); }
auto members(Abort& m) { return std::tie(m.now); }
auto members(Done& m) { return std::tie(m.stopped); }
auto members(Ended& m) { return std::tie(m.status, m.can_restart); }
auto members(Begin& m) { return std::tie(m.attempt); }
auto members(Finish& m) { return std::tie(m.status, m.keep_local); }
template <typename Empty>
  requires std::is_empty_v<Empty>
auto members(Empty& /*m*/) {
  return std::tie();
}

struct Writer {
  template <typename Struct>
  static Json all(Struct& whole) {
    Json list = Json::array();
    std::apply([&](auto&... member) { (list.push_back(one(member)), ...); }, members(whole));
    return list;
  }
  template <typename T>
  static Json one(T& value) {
    return Json(value);
  }
  template <typename T>
  static Json one(std::optional<T>& value) {
    return or_null(value);
  }
  template <typename T>
  static Json one(std::vector<T>& items) {
    Json list = Json::array();
    for (T& item : items) list.push_back(all(item));
    return list;
  }
};

struct Reader {
  template <typename Struct>
  static Struct all(const Json& list) {
    Struct whole;
    [[maybe_unused]] size_t index = 0;
    std::apply([&](auto&... member) { (one(list.at(index++), member), ...); }, members(whole));
    return whole;
  }
  template <typename T>
  static void one(const Json& json, T& value) {
    value = json.get<T>();
  }
  template <typename T>
  static void one(const Json& json, std::optional<T>& value) {
    if (!json.is_null()) value = json.get<T>();
  }
  template <typename T>
  static void one(const Json& json, std::vector<T>& items) {
    for (const Json& item : json) items.push_back(all<T>(item));
  }
};

template <size_t kIndex = 0>
Message read_message(size_t index, const Json& list) {
  if constexpr (kIndex == std::variant_size_v<Message>) {
    throw Error("it sent a message of unknown type");
  } else {
    if (index == kIndex) return Reader::all<std::variant_alternative_t<kIndex, Message>>(list);
    return read_message<kIndex + 1>(index, list);
  }
}

}  // namespace

std::string encode(const Message& message) {
  return to_line(Json::array({message.index(), std::visit([](auto m) { return Writer::all(m); }, message)}));
}

Message decode(std::string_view text) {
  try {
    const Json json = parse_json(text);
    return read_message(json.at(0), json.at(1));
  } catch (const Json::exception&) {
    throw Error("it sent a malformed message");
  }
}

}  // namespace run::protocol
