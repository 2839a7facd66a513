#include "view/dashboard.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "view/leaderboard.hpp"
#include "view/logs.hpp"
#include "view/status.hpp"

namespace run::view {
namespace {

struct ShownLog {
  std::string title;
  fs::path path;
};

// Lists the ranks' logs with rank 0's first, or job.log if no rank has a log yet.
std::vector<ShownLog> logs_of(const store::RunFolder& run) {
  std::vector<ShownLog> logs;
  const Strings names = list_dir(run.logs());
  for (int rank = 0; std::ranges::binary_search(names, run.rank_log(rank).filename().native()); ++rank)
    logs.push_back({fmt::format("rank {}", rank), run.rank_log(rank)});
  logs.push_back({"job", run.job_log()});
  return logs;
}

// Lists a log for each point of a sweep, with the running points first.
std::vector<ShownLog> logs_of(std::vector<Summary> points) {
  std::ranges::sort(points, {}, [](const Summary& point) {
    return std::tuple(point.state() != store::State::kRunning, point.label.size(), point.label);
  });
  std::vector<ShownLog> logs;
  logs.reserve(points.size());
  for (const Summary& point : points)
    logs.push_back({point.run->folder.dir.filename().string() + ", rank 0", point.run->folder.rank_log(0)});
  return logs;
}

std::string with_spaces_for_tabs(const std::string& line) {
  constexpr size_t kStop = 8;
  std::string text;
  for (const std::string& piece : split(line, '\t'))
    text += piece + std::string(kStop - width_of(piece) % kStop, ' ');
  return text.erase(text.find_last_not_of(' ') + 1);
}

void add_log(Strings& lines, const ShownLog& log, const Style& style, size_t height) {
  const size_t width = style.width.value_or(80);
  if (lines.size() + 1 >= height) return;
  const std::string dash = style.unicode ? "─" : "-";
  const std::string title = fmt::format("{0}{0} {1} ", dash, log.title);
  lines.push_back(
      style.paint(title + repeated(dash, width - std::min(width, width_of(title))), Colour::kFaint));
  for (const std::string& line : log_tail(log.path, height - lines.size()))
    lines.push_back(with_spaces_for_tabs(line));
}

}  // namespace

Strings render_dashboard(const store::Target& target, const runs::Runs& runs, int64_t log, const Style& style,
                         size_t height, const std::string& ranks_now) {
  const size_t body = height - 1;
  Strings lines;
  std::vector<ShownLog> logs;
  if (target.sweep) {
    const Leaderboard board = rank_sweep(*target.sweep, runs);
    lines = render_sweep(*target.sweep, board, style);
    const size_t room = std::max<size_t>(body * 3 / 4, 2);
    if (lines.size() > room) {
      lines[room - 1] = style.paint(fmt::format("and {} more", lines.size() - room + 1), Colour::kFaint);
      lines.resize(room);
    }
    logs = logs_of(board.points);
  } else {
    const size_t chart = height < 20 ? 0 : std::min<size_t>((height - 12) / 3, 12);
    lines = render_status(summarise(runs, {.validation = true}).front(), style, chart, ranks_now);
    logs = logs_of(target.runs.front());
  }
  const int64_t count = std::ssize(logs);
  add_log(lines, logs[static_cast<size_t>(((log % count) + count) % count)], style, body);
  lines.resize(body);
  std::string footer = style.paint("q quit  n next log  p previous", Colour::kFaint);
  if (const Strings errors = runs::check_errors_of(runs); !errors.empty())
    footer +=
        "  " + style.paint("the state could not be confirmed: " + one_line(errors.front()), Colour::kYellow);
  lines.push_back(footer);
  for (std::string& line : lines) line = clip(line, style.width.value_or(80));
  return lines;
}

}  // namespace run::view
