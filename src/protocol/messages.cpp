#include "protocol/messages.hpp"

#include <tuple>

#include "base/error.hpp"

// A message is its index in Message, followed by its members in order. A number is its bytes in memory, since
// x86-64 and aarch64 agree on those. A string or a list starts with its size, and an optional value with
// whether it is there. A Fault is a string of JSON, as in the events.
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
                  m.finished, m.step_process_died, m.missed_reply, m.stalled_on, m.step_age_ms, m.frozen,
                  m.samples, m.breakpoints, m.gpu_trouble, m.sent_us);
}
auto members(HeartbeatReply& m) { return std::tie(m.sent_us, m.replied_us); }
auto members(Ready& m) { return std::tie(m.gpu_error, m.is_warm, m.why_cold); }
auto members(SaveTook& m) { return std::tie(m.ms); }
auto members(FileToHash& m) { return std::tie(m.name, m.size, m.part_ends); }
auto members(HashFiles& m) { return std::tie(m.dir, m.sync, m.files, m.batch); }
auto members(FileHash& m) { return std::tie(m.size, m.hash, m.parts); }
auto members(FileHashes& m) { return std::tie(m.files, m.error, m.batch, m.hint); }
auto members(Stalled& m) { return std::tie(m.dir); }
auto members(Metrics& m) { return std::tie(m.line, m.loss_is_finite, m.is_written); }
auto members(LastStep& m) { return std::tie(m.step); }
auto members(Fence& m) { return std::tie(m.stop); }
auto members(Passed& m) { return std::tie(m.calls, m.idle, m.saving); }
auto members(Decision& m) { return std::tie(m.call, m.checkpoint, m.stop, m.signal); }
auto members(Latest& m) { return std::tie(m.step, m.path); }
auto members(Saved& m) {
  return std::tie(m.step, m.rank, m.world, m.repeat, m.steps_made, m.deferred, m.may_be_writing, m.open_file,
                  m.loss_was_finite, m.pause_ms, m.writing_ms, m.large_files);
}
auto members(Committed& m) { return std::tie(m.step, m.repeat); }
auto members(RankReport& m) {
  return std::tie(m.rank, m.host, m.calls, m.step, m.frozen, m.waits, m.stack, m.in_commit, m.exception,
                  m.collectives);
}
auto members(Report& m) { return std::tie(m.ranks); }
auto members(Stop& m) { return std::tie(m.signal); }
auto members(Abort& m) { return std::tie(m.now); }
auto members(Done& m) { return std::tie(m.stopped); }
auto members(Ended& m) { return std::tie(m.status, m.can_restart); }
auto members(Begin& m) { return std::tie(m.attempt); }
auto members(Finish& m) { return std::tie(m.status, m.keep_local); }
auto members(GpuSample& m) {
  return std::tie(m.percent, m.memory_bytes, m.memory_total_bytes, m.watts, m.watts_limit, m.celsius,
                  m.clock_mhz, m.throttled_by);
}
auto members(RankSample& m) {
  return std::tie(m.rank, m.step, m.cpu_percent, m.cpus, m.loaders, m.loader_cpu_percent, m.memory_bytes,
                  m.gpu);
}
auto members(Breakpoint& m) { return std::tie(m.rank, m.place); }
auto members(GpuTrouble& m) { return std::tie(m.rank, m.detail, m.is_certain); }
auto members(Arrival& m) { return std::tie(m.collective, m.kind, m.gpu_us, m.at_us); }
auto members(RankArrivals& m) {
  return std::tie(m.rank, m.step_us, m.clock_error_us, m.is_queued, m.arrivals);
}
auto members(CollectivePosition& m) { return std::tie(m.group, m.number, m.name, m.is_pending); }
auto members(Arrivals& m) { return std::tie(m.ranks); }
auto members(MoveFrom& m) { return std::tie(m.host, m.share, m.remaining_ms, m.restart_ms, m.is_faulty); }
auto members(Relayed& m) { return std::tie(m.viewer, m.rank, m.message); }
auto members(Refused& m) { return std::tie(m.reason, m.hint); }
auto members(TopRow& m) { return std::tie(m.host, m.sample, m.late_seconds, m.why_slow, m.breakpoint); }
auto members(Top& m) { return std::tie(m.workers, m.ranks, m.rows, m.is_last); }
auto members(AskStacks& m) { return std::tie(m.rank); }
auto members(RankStack& m) { return std::tie(m.rank, m.host, m.frames, m.collectives); }
auto members(Stacks& m) { return std::tie(m.ranks); }
auto members(TerminalSize& m) { return std::tie(m.rows, m.columns); }
auto members(OpenShell& m) { return std::tie(m.rank, m.command, m.terminal, m.terminal_type); }
auto members(Bytes& m) { return std::tie(m.stream, m.data); }
auto members(BytesTaken& m) { return std::tie(m.stream); }
auto members(ShellExited& m) { return std::tie(m.status); }
auto members(OpenDebugger& m) { return std::tie(m.rank); }
auto members(DebuggerOutput& m) { return std::tie(m.text, m.is_prompt); }
auto members(DebuggerInput& m) { return std::tie(m.line); }
auto members(ResumeRanks& m) { return std::tie(m.rank); }
template <typename Empty>
  requires std::is_empty_v<Empty>
auto members(Empty& /*m*/) {
  return std::tie();
}

struct Writer {
  std::string bytes;

  template <typename T>
  void put(T value) {
    if constexpr (std::is_arithmetic_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      std::apply([&](const auto&... member) { (put(member), ...); }, members(value));
    }
  }
  template <typename T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put(static_cast<uint32_t>(items.size()));
    for (const T& item : items) put(item);
  }
  void put(const std::string& text) {
    put(static_cast<uint32_t>(text.size()));
    bytes += text;
  }
  void put(const Fault& fault) { put(to_line(fault)); }
};

struct Reader {
  std::string_view bytes;

  std::string_view take(size_t size) {
    if (size > bytes.size()) throw Error("it sent a message that is cut short");
    return std::exchange(bytes, bytes.substr(size)).substr(0, size);
  }
  template <typename T>
  T next() {
    T value{};
    read(value);
    return value;
  }
  template <typename T>
  void read(T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else {
      std::apply([&](auto&... member) { (read(member), ...); }, members(value));
    }
  }
  template <typename T>
  void read(std::optional<T>& value) {
    if (next<bool>()) value = next<T>();
  }
  template <typename T>
  void read(std::vector<T>& items) {
    for (auto left = next<uint32_t>(); left > 0; --left) read(items.emplace_back());
  }
  void read(bool& value) { value = next<uint8_t>() != 0; }
  void read(std::string& text) { text = take(next<uint32_t>()); }
  void read(Fault& fault) { parse_json(next<std::string>()).get_to(fault); }

  template <size_t kIndex = 0>
  Message message(size_t index) {
    if constexpr (kIndex == std::variant_size_v<Message>) {
      throw Error("it sent a message of unknown type");
    } else {
      return index == kIndex ? next<std::variant_alternative_t<kIndex, Message>>()
                             : message<kIndex + 1>(index);
    }
  }
};

}  // namespace

std::string encode(const Message& message) {
  Writer writer;
  writer.put(static_cast<uint8_t>(message.index()));
  std::visit([&](const auto& one) { writer.put(one); }, message);
  return std::move(writer.bytes);
}

Message decode(std::string_view bytes) try {
  Reader reader{bytes};
  return reader.message(reader.next<uint8_t>());
} catch (const Json::exception&) {
  throw Error("it sent a malformed fault");
}

}  // namespace run::protocol
