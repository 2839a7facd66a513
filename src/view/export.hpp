#pragma once

#include "metrics/sample.hpp"
#include "runs/status_query.hpp"

// What `run export` sends, in each of its formats.
namespace run::view {

struct ExportedRun {
  Json header;  // templates/export.py lists its fields
  std::vector<metrics::Row> rows;

  std::string text(const char* field) const { return header.at(field); }
};

// `swept` are the keys that differ between the points of its sweep.
ExportedRun read_for_export(const runs::Run& run, const Strings& swept);

// Returns one table for all runs, with a column for each metric.
std::string to_csv(const std::vector<ExportedRun>& runs);

// Returns a TensorBoard event file. If the run has only added steps since the last export, the new file
// starts with the bytes of the old one.
std::string to_event_file(const ExportedRun& run);

// Returns the input of templates/export.py: the header, and then a line for each step.
std::string to_json_lines(const ExportedRun& run);

}  // namespace run::view
