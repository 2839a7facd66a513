#include "metrics/tensorboard_source.hpp"

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "metrics/event_file.hpp"
#include "store/run_folder.hpp"

namespace run::metrics {
namespace {

// Lightning writes this at step 0 whenever it starts, which would look like a return to the beginning.
constexpr std::string_view kLightningPlaceholder = "hp_metric";

std::vector<TreeEntry> event_files_in(const fs::path& dir) {
  std::vector<TreeEntry> files = list_tree(dir);
  std::erase_if(files, [](const TreeEntry& entry) {
    const std::string name = entry.name.filename();
    return !S_ISREG(entry.info.st_mode) || !contains(name, "tfevents") ||
           name.starts_with(store::kTensorBoardPrefix);
  });
  return files;
}

}  // namespace

TensorBoardSource::TensorBoardSource(fs::path dir) : dir_(std::move(dir)) {
  for (const auto& [name, info] : event_files_in(dir_))
    files_.emplace(name, EventFile{{dir_ / name, info.st_size}});
}

std::vector<Sample> TensorBoardSource::read(bool last) {
  constexpr int kRestPerListing = 20;  // the pause after a listing is this many times as long as the listing
  const auto start = Clock::now();
  if (start < next_listing_ && !last) return {};
  const std::vector<TreeEntry> listed = event_files_in(dir_);
  next_listing_ = start + (Clock::now() - start) * kRestPerListing;

  std::vector<Row> rows;
  for (const auto& [name, info] : listed) {
    EventFile& source = files_.try_emplace(name, EventFile{{dir_ / name, 0}}).first->second;
    // On NFS the listed size may be a minute old.
    if (!source.damaged && (last || info.st_size > source.file.offset())) read_file(name, source, rows);
  }
  std::ranges::stable_sort(rows, {}, &Row::time);
  std::vector<Sample> samples;
  samples.reserve(rows.size());
  for (Row& row : rows)
    samples.push_back(
        {.step = training_step_for(row.step), .time = row.time, .values = std::move(row.values)});
  return samples;
}

void TensorBoardSource::read_file(const fs::path& name, EventFile& source, std::vector<Row>& rows) try {
  for (std::string piece; !(piece = source.file.read_more()).empty();) {
    std::string_view rest = source.unfinished += piece;
    for (Row& row : take_scalars(rest)) {
      std::erase_if(row.values, [](const auto& value) { return value.first == kLightningPlaceholder; });
      for (auto& [tag, value] : row.values) tag = name_for(tag, name.parent_path());
      if (!row.values.empty()) rows.push_back(std::move(row));
    }
    source.unfinished.erase(0, source.unfinished.size() - rest.size());
  }
} catch (const Error& error) {
  source.damaged = true;
  warn("the rest of {} is not read: {}", (dir_ / name).string(), error.what());
}

// Subfolders often have a date or a version in their names, which changes with each restart. So a subfolder
// is named only where it tells two curves apart, as Keras's train/ and validation/ do.
std::string TensorBoardSource::name_for(const std::string& tag, const fs::path& subfolder) {
  if (owners_.try_emplace(tag, subfolder).first->second != subfolder)
    return fmt::format("{}/{}", (subfolder.empty() ? dir_ : subfolder).filename().string(), tag);
  return is_reserved(tag) ? "logged_" + tag : tag;
}

// A step far below the others counts something else, such as epochs. If it were kept, it would look like a
// restart from that step.
int64_t TensorBoardSource::training_step_for(int64_t step) {
  highest_step_ = std::max(highest_step_, step);
  return step < highest_step_ / 2 ? highest_step_ : step;
}

}  // namespace run::metrics
