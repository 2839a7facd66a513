// libFuzzer's way into every parser of ours. The first byte picks one, from '0' on. Each may refuse its input
// with an Error, and do nothing else wrong.

#include <sys/mman.h>

#include <array>
#include <bit>
#include <cstdlib>

#include "base/error.hpp"
#include "base/units.hpp"
#include "config/encoding.hpp"
#include "config/toml.hpp"
#include "init/launch_line.hpp"
#include "layout/hostlist.hpp"
#include "metrics/event_file.hpp"
#include "metrics/log_pattern.hpp"
#include "plan/placeholders.hpp"
#include "protocol/wire.hpp"
#include "slurm/cluster.hpp"
#include "slurm/sbatch.hpp"
#include "store/safetensors.hpp"

namespace run {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

void hosts(std::string_view text) {
  const Strings names = layout::expand_hosts(text);
  require(names.size() <= layout::kMaxHosts);
  if (names.size() < 100) require(layout::expand_hosts(join(names, ",")) == names);
}

void counts(std::string_view text) { require(layout::expand_counts(text).size() <= layout::kMaxHosts); }

void units(std::string_view text) {
  if (const auto time = parse_duration(text))
    require(time->count() >= 0 && parse_duration(format_duration(*time)) == time);
  require(parse_size(text).value_or(0) >= 0);
}

void message(std::string_view text) {
  const std::string once = protocol::encode(protocol::decode(text));
  require(protocol::encode(protocol::decode(once)) == once);
}

void handshake(std::string_view text) {
  protocol::Wire wire(text.size() % 2 == 0 ? protocol::Role::kListener : protocol::Role::kDialer,
                      {"0123456789abcdef", "job"});
  wire.receive(text);
  require(!wire.next() && !wire.is_open());
}

void toml(std::string_view text) { config::parse_toml(config::to_plain_utf8(text, "f"), "f", "/"); }

void placeholders(std::string_view text) {
  const config::Config config({{"params.x", {"a 'b"}}}, "f");
  plan::Placeholders(config, {{"run_dir", "/r"}}).fill_shell(text, "run.command");
}

void sbatch(std::string_view text) {
  const auto job = slurm::read_answer({.out = std::string(text)}).job;
  require(!job || parse_count(job->id) > 0);
}

void safetensors(std::string_view bytes) {
  const Fd file(memfd_create("fuzz", 0));
  require(write_all(file.get(), bytes));
  const store::SafetensorsReader reader("/proc/self/fd/" + std::to_string(file.get()));
  uint64_t total = 0;
  for (const auto& [name, info] : reader.tensors()) {
    total += info.byte_size().value_or(bytes.size());
    require(total < bytes.size());
    std::string buffer(info.byte_size().value_or(0), ' ');
    reader.read(name, buffer);
  }
}

// The same with the header's length made right, which mutations rarely leave it. A | ends the header.
void safetensors_header(std::string_view text) {
  const std::string_view header = text.substr(0, text.find('|'));
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  safetensors(std::string(length.begin(), length.end()) + std::string(header) +
              std::string(text.substr(std::min(text.size(), header.size() + 1))));
}

void terminal_text(std::string_view text) {
  const std::string shown = printable(text);
  require(is_utf8(shown) && !contains(shown, "\x1b") && !contains(shown, "\xc2\x9b") &&
          printable(shown) == shown);
}

void launch_line(std::string_view text) {
  const init::Variables variables({{"X", std::string(text)}});
  init::read_launch_line(plan::shell_words(text), variables).likelihood();
}

void partitions(std::string_view text) {
  for (const slurm::Partition& partition : slurm::read_partitions(std::string(text))) partition.describe();
}

// A pattern, and a line to match.
void log_pattern(std::string_view text) {
  const Strings lines = split(text, '\n');
  if (const auto sample = metrics::LogPattern(lines.front()).match(lines.back()))
    require(sample->step.value_or(0) >= 0);
}

void event_file(std::string_view bytes) {
  for (const metrics::Row& row : metrics::take_scalars(bytes)) require(row.step >= 0);
}

}  // namespace
}  // namespace run

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace run;
  constexpr std::array kParsers{hosts,         counts,       units,      message,     handshake,
                                toml,          placeholders, sbatch,     safetensors, safetensors_header,
                                terminal_text, launch_line,  partitions, log_pattern, event_file};
  static const char* const kOnly = std::getenv("PARSERS");  // the first bytes to try
  if (size == 0 || (kOnly != nullptr && !contains(kOnly, {data, 1}))) return -1;
  try {
    kParsers.at(static_cast<unsigned char>(data[0] - '0') % kParsers.size())({data + 1, size - 1});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
