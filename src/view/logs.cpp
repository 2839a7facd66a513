#include "view/logs.hpp"

#include "base/log.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

namespace run::view {
namespace {

using namespace std::chrono_literals;

constexpr off_t kLogPiece = kLongestLogLine;

// The log is opened again for each read, because only then does NFS show what another node has written.
Fd open_log(const fs::path& log) { return Fd(open(log.c_str(), O_RDONLY | O_CLOEXEC)); }

off_t start_of_last_lines(const fs::path& log, size_t count) {
  const Fd file = open_log(log);
  if (!file) return 0;
  if (count == 0) return size_of(file);
  std::string piece;
  for (off_t end = size_of(file) - 1; end > 0; end -= std::ssize(piece)) {
    piece.resize(static_cast<size_t>(std::min(end, kLogPiece)));
    read_at(file, end - std::ssize(piece), piece.data(), piece.size());
    for (size_t at = piece.size(); at-- > 0;) {
      if (piece[at] == '\n' && --count == 0) return end - std::ssize(piece) + static_cast<off_t>(at) + 1;
    }
  }
  return 0;
}

// Returns the number in a name like "rank-3.log".
std::optional<int64_t> log_number(std::string_view prefix, std::string_view name) {
  return name.ends_with(".log") ? store::number_after(prefix, name.substr(0, name.size() - 4)) : std::nullopt;
}

}  // namespace

std::string log_line(std::string_view line) {
  for (size_t at = line.rfind('\r'); at != std::string_view::npos; at = line.rfind('\r')) {
    if (std::string shown = printable(line.substr(at + 1)); !trim(shown).empty()) return shown;
    line = line.substr(0, at);
  }
  return printable(line);
}

Strings log_tail(const fs::path& log, size_t count) {
  Strings lines = split(tail_of(log, 0, size_t{64} << 10), '\n');
  if (lines.back().empty()) lines.pop_back();
  lines.erase(lines.begin(), lines.end() - static_cast<ptrdiff_t>(std::min(count, lines.size())));
  std::ranges::transform(lines, lines.begin(), log_line);
  return lines;
}

bool to_stderr(std::string_view text) {
  write_stderr(text);
  return true;
}

LogReader::LogReader(store::Target target, const LogChoice& choice, Sink sink)
    : target_(std::move(target)), choice_(choice), sink_(std::move(sink)) {
  if (target_.sweep || choice.rank || choice.job) {
    for (const store::RunFolder& run : target_.runs) {
      sources_[{0, std::ssize(sources_)}] = {
          target_.sweep ? run.dir.filename().string() + "| " : "",
          choice.job ? run.job_log() : run.rank_log(choice.rank.value_or(0))};
    }
  }
  discover();
  for (auto& [order, source] : sources_)
    source.offset = choice.lines ? start_of_last_lines(source.path, *choice.lines) : 0;
}

void LogReader::discover() {
  discovered_at_ = Clock::now();
  if (target_.sweep || choice_.rank || choice_.job) return;
  const store::RunFolder& run = target_.runs.front();
  for (const std::string& name : list_dir(run.logs())) {
    const fs::path path = run.logs() / name;
    if (const auto node = log_number("node-", name))
      sources_.insert({{1, *node}, {fmt::format("node {}| ", *node), path}});
    if (const auto rank = log_number("rank-", name))
      sources_.insert({{2, -*rank}, {fmt::format("{}| ", *rank), path}});
    if (path == run.job_log()) sources_.insert({{0, 0}, {"job| ", path}});
  }
}

bool LogReader::has_found_any() const {
  return std::ranges::any_of(sources_, [](const auto& entry) { return is_file(entry.second.path); });
}

bool LogReader::pass_on(const Source& source, std::string_view lines) const {
  std::string text;
  for (const std::string& line : split(lines, '\n')) text += source.prefix + log_line(line) + "\n";
  return sink_(text);
}

bool LogReader::read(Source& source, bool last) {
  const auto now = Clock::now();
  const Fd file = open_log(source.path);
  // Reading stops at the log's present end, so that a rank that prints without pause cannot starve the
  // others.
  const off_t end = file ? size_of(file) : source.offset;
  if (end < source.offset) source.offset = 0;  // the log was truncated
  std::string& text = source.unfinished;
  while (source.offset < end) {
    const size_t kept = text.size();
    text.resize(kept + static_cast<size_t>(std::min(kLogPiece, end - source.offset)));
    text.resize(kept + read_at(file, source.offset, text.data() + kept, text.size() - kept));
    if (text.size() == kept) break;
    source.offset += static_cast<off_t>(text.size() - kept);
    source.grown_at = now;
    if (source.is_cut) text.erase(0, text.find('\n'));
    if (source.is_cut && text.empty()) continue;
    if (std::exchange(source.is_cut, false)) text.erase(0, 1);
    const size_t newline = text.rfind('\n');
    if (kept == 0 || newline != std::string::npos) source.unfinished_since = now;
    if (newline != std::string::npos && !pass_on(source, std::string_view(text).substr(0, newline)))
      return false;
    text.erase(0, newline + 1);
    if (std::ssize(text) >= kLogPiece && contains(text, "\r")) text.erase(0, text.rfind('\r'));
    source.is_cut = std::ssize(text) >= kLogPiece;
    if (source.is_cut && !pass_on(source, std::exchange(text, "").substr(0, kLongestLogLine) + kCutMark))
      return false;
  }
  source.due = now + std::min<Clock::duration>((now - source.grown_at) / 10, std::ssize(sources_) * 50ms);
  if (text.empty() || (!last && now - source.unfinished_since < 5s)) return true;
  return pass_on(source, std::exchange(text, ""));
}

bool LogReader::catch_up(bool last) {
  if (last || Clock::now() - discovered_at_ > 500ms) discover();
  return std::ranges::all_of(sources_, [&](auto& entry) {
    return (!last && Clock::now() < entry.second.due) || read(entry.second, last);
  });
}

}  // namespace run::view
