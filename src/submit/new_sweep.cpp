#include "submit/new_sweep.hpp"

#include <map>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/parallel.hpp"
#include "submit/evaluate.hpp"
#include "submit/freeze_code.hpp"

namespace run::submit {
namespace {

// Whether the first point's snapshot and programs will do for another.
bool has_same_code(const config::Config& config, const config::Config& first) {
  const auto program_of = [](const config::Config& one) {
    return one.uses_recipe() ? "" : command_words(one).empty() ? " " : command_words(one).front();
  };
  return program_of(config) == program_of(first) &&
         config.find<bool>("run.snapshot") == first.find<bool>("run.snapshot") &&
         config.names_in("setup").empty() == first.names_in("setup").empty();
}

}  // namespace

NewPoints::NewPoints(const config::Sweep& sweep, const std::optional<store::Sweep>& extended,
                     const RunOptions& run_options, const Invocation& invocation) {
  for (const config::Config& config : sweep.points) check_first_inputs(config, run_options);
  const config::Config& first = sweep.points.front();
  if (extended) {
    record_ = *extended;
  } else {
    new_sweep_.emplace(first.text("run.root"), first.text("run.name"), store::kSweepPrefix);
    record_ = {new_sweep_->folder().dir, epoch_seconds()};
  }
  record_.set_rules(sweep.rules);
  std::tie(record_.keys, record_.seed, record_.draws) =
      std::tie(sweep.keys, sweep.draws.seed, sweep.draws.count);
  claim_folders(sweep.points.size());
  link_evaluations(sweep, run_options, invocation);

  const fs::path earlier = new_sweep_ && new_sweep_->previous() ? new_sweep_->previous()->dir : record_.dir;
  const store::RunFolder& source = folders().front();
  const store::RunInfo shared =
      fill_folder(source, first, store::Sweep{earlier}.point(0), run_options, invocation);
  std::vector<size_t> clones;
  for (size_t i = 1; i < sweep.points.size(); ++i) {
    if (has_same_code(sweep.points[i], first)) {
      clones.push_back(i);
    } else {
      fill_with_snapshot_of(source, shared, folders()[i], sweep.points[i], run_options, invocation.env);
    }
  }
  // The points copy the first point's snapshot, so that all of them have the same code.
  for_each_index(clones.size(), [&](size_t index) {
    if (Signals::ending_is_pending()) throw Error("the sweep was not submitted");
    clone_folder(source, shared, folders()[clones[index]], sweep.points[clones[index]], run_options);
  });
  if (new_sweep_) store::write_sweep(record_);
}

// The numbers of removed points are not used again, since the files of early stopping still have them.
void NewPoints::claim_folders(size_t count) {
  for (; claimed_.folders.size() < count; ++record_.points) {
    const store::RunFolder point = record_.point(record_.points);
    if (!create_dir(point.dir)) {
      throw Error(
          point.label() + " exists already, so another --extend is adding points, or was killed doing so",
          "give the command again once that has ended; if it was killed, remove the folders from this one "
          "on");
    }
    claimed_.folders.push_back(point);
  }
}

// The points with the same evaluate.config share one template, in the sweep's folder.
void NewPoints::link_evaluations(const config::Sweep& sweep, const RunOptions& run_options,
                                 const Invocation& invocation) {
  std::map<std::string, fs::path> templates;
  for (size_t i = 0; i < sweep.points.size(); ++i) {
    const auto file = sweep.points[i].find<std::string>("evaluate.config");
    if (!file) continue;
    fs::path& dir = templates[*file];
    if (dir.empty()) {
      dir = create_numbered_dir(store::RunFolder{record_.dir}.evaluation_template());
      prepare_evaluations({dir}, sweep.points[i], sweep.keys, run_options, invocation);
    }
    create_link(dir.lexically_relative(folders()[i].dir), folders()[i].evaluation_template());
  }
}

void NewPoints::keep(bool kept) {
  claimed_.is_kept = kept;
  if (new_sweep_) new_sweep_->keep(kept);
}

NewPoints::Claimed::~Claimed() {
  if (is_kept) return;
  for (const store::RunFolder& folder : folders) remove_tree(folder.dir);
}

}  // namespace run::submit
