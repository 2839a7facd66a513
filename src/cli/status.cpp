#include "view/status.hpp"

#include <unistd.h>

#include "base/log.hpp"
#include "cli/commands.hpp"
#include "store/find.hpp"
#include "view/leaderboard.hpp"
#include "view/listing.hpp"

namespace run::cli {
namespace {

Json sweep_json(const store::Sweep& sweep, const view::Leaderboard& board) {
  Json points = Json::array();
  for (const view::Summary& point : board.points) points.push_back(view::status_json(point));
  return {{"sweep_dir", sweep.dir.string()},
          {"name", sweep.label()},
          {"state", name_of(runs::overall_state(view::states_in(board.points)))},
          {"metric", board.ranking.metric},
          {"groups", view::groups_json(board.points, board.ranking)},
          {"points", points}};
}

std::string sweep_text(const store::Sweep& sweep, const view::Leaderboard& board, const view::Style& style) {
  Strings lines = view::render_sweep(sweep, board, style);
  std::ranges::move(view::render_findings(sweep, board.points, board.ranking, style),
                    std::back_inserter(lines));
  return join(lines, "\n");
}

int show_status(const ShowOptions& options, const Env& env) {
  constexpr size_t kChartHeight = 5;
  const store::Target target = store::find_target(options.run, env);
  const runs::Runs runs = runs::current_status(target.runs, env);
  const view::Style style = view::Style::of(STDOUT_FILENO, env);
  std::string text;
  if (target.sweep) {
    const view::Leaderboard board = view::rank_sweep(*target.sweep, runs);
    text = options.json ? to_line(sweep_json(*target.sweep, board)) : sweep_text(*target.sweep, board, style);
  } else {
    const view::Summary summary = view::summarise(runs, {.validation = true}).front();
    text = options.json ? to_line(view::status_json(summary))
                        : join(view::render_status(summary, style, kChartHeight), "\n");
  }
  write_stdout(text + "\n");
  return 0;
}

}  // namespace

Subcommand add_status(CLI::App& app) {
  const auto options = std::make_shared<ShowOptions>();
  CLI::App* parser =
      app.add_subcommand("status", "Show a run's state, progress and loss, or why it is still queued");
  add_run(*parser, options->run);
  parser->add_flag("--json", options->json, "Print one line of JSON");
  add_examples(*parser, {"run status", "run status gpt/run_3 --json"});
  return {parser, [=](const Invocation& invocation) { return show_status(*options, invocation.env); }};
}

}  // namespace run::cli
