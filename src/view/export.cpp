#include "view/export.hpp"

#include <fmt/format.h>

#include <map>

#include "config/keys.hpp"
#include "config/toml.hpp"
#include "metrics/event_file.hpp"
#include "metrics/readers.hpp"
#include "runs/checkpoints.hpp"
#include "store/run_info.hpp"
#include "view/checkpoints.hpp"
#include "view/secrets.hpp"

namespace run::view {
namespace {

// Many people can read a tracker, and a variable or a line of bash can hold a secret under any name, so those
// are left out.
Json config_to_export(const store::RunFolder& folder, const Strings& swept) {
  Json settings = without_secrets(config::read_unchecked(folder.config()));
  for (const auto& item : settings.items()) {
    if (has({"env", "setup"}, config::table_of(item.key())) && !has(swept, item.key()))
      item.value() = kNotShown;
  }
  return settings;
}

std::string csv_cell(const std::string& text) {
  return text.find_first_of(",\"\r\n") == std::string::npos ? text
                                                            : '"' + replace_all(text, "\"", "\"\"") + '"';
}

}  // namespace

ExportedRun read_for_export(const runs::Run& run, const Strings& swept) {
  const store::RunInfo info = store::read_info(run.folder);
  const std::string label = run.folder.label();
  return {{{"run_id", info.run_id},
           {"label", label},
           {"name", info.name},
           {"sweep", run.folder.is_point() ? Json(fs::path(label).parent_path().string()) : Json()},
           {"run_dir", run.folder.dir.string()},
           {"record", run.folder.exports().string()},
           {"created", info.created},
           {"state", name_of(run.status.state)},
           {"checkpoint_step", or_null(runs::newest_checkpoint(run.folder, run.history).step)},
           {"config", config_to_export(run.folder, swept)}},
          metrics::read_rows(run.folder)};
}

std::string to_csv(const std::vector<ExportedRun>& runs) {
  std::string text = "run,run_id,step,time";
  std::map<std::string, size_t> columns;
  for (const ExportedRun& run : runs) {
    for (const metrics::Row& row : run.rows) {
      for (const auto& [name, value] : row.values) {
        if (columns.try_emplace(name, columns.size()).second)
          text += "," + csv_cell(has({"run", "run_id"}, name) ? "logged_" + name : name);
      }
    }
  }
  text += '\n';
  for (const ExportedRun& run : runs) {
    const std::string start = csv_cell(run.text("label")) + "," + csv_cell(run.text("run_id"));
    for (const metrics::Row& row : run.rows) {
      Strings cells{start, std::to_string(row.step), fmt::format("{:.3f}", row.time)};
      const size_t first = cells.size();
      cells.resize(first + columns.size());
      for (const auto& [name, value] : row.values) cells[first + columns.at(name)] = fmt::format("{}", value);
      text += join(cells, ",") + '\n';
    }
  }
  return text;
}

std::string to_event_file(const ExportedRun& run) {
  const double created = run.header.at("created");
  std::string bytes = metrics::encode_file_header(created) + metrics::encode_restart(0, created);
  for (const metrics::Row& row : run.rows) bytes += metrics::encode_scalars(row);
  return bytes;
}

std::string to_json_lines(const ExportedRun& run) {
  std::string text = to_line(run.header) + '\n';
  for (const metrics::Row& row : run.rows) {
    Json values = Json::object();
    for (const auto& [name, value] : row.values) values[name] = value;
    text += to_line(Json::array({row.step, row.time, values})) + '\n';
  }
  return text;
}

}  // namespace run::view
