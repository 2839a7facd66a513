#include "metrics/writer.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "metrics/event_file.hpp"
#include "metrics/lines.hpp"
#include "store/history.hpp"

namespace run::metrics {
namespace {

// TensorBoard assumes that the files in one folder come from one writer. So if the program writes its own
// into tensorboard/, ours go into a subfolder.
fs::path make_event_folder(const store::RunFolder& folder) {
  fs::path dir = folder.tensorboard();
  create_dir(dir);
  const bool shared = std::ranges::any_of(list_dir(dir), [](const std::string& name) {
    return contains(name, "tfevents") && !name.starts_with(store::kTensorBoardPrefix);
  });
  if (shared) create_dir(dir /= "run");
  return dir;
}

}  // namespace

Row row_of(const Json& line) {
  Row row{line.at("step"), line.value("time", epoch_seconds())};
  for (const auto& item : line.items()) {
    if (is_reserved(item.key())) continue;
    if (item.value().is_number()) row.values.emplace_back(item.key(), item.value());
    if (item.value().is_null()) row.values.emplace_back(item.key(), kNotANumber);
  }
  return row;
}

Json line_of(const Row& row) {
  Json line{{"step", row.step}, {"time", row.time}};
  for (const auto& [name, value] : row.values) line[name] = value;
  return line;
}

std::optional<bool> loss_is_finite(const Row& row) {
  for (const char* name : {"loss", "train_loss", "train/loss", "loss/train", "training_loss"}) {
    const auto found = std::ranges::find(row.values, name, &Values::value_type::first);
    if (found != row.values.end()) return std::isfinite(found->second);
  }
  return std::nullopt;
}

void Writer::start_at(int64_t step) {
  write_or_warn([&] { append_event(encode_restart(step, epoch_seconds())); });
}

void Writer::add(Json line) {
  line["attempt"] = attempt_.number;
  write_or_warn([&] {
    if (!lines_) lines_.emplace(attempt_.folder.metrics());
    lines_->append(line);
    append_event(encode_scalars(row_of(line)));
  });
}

void Writer::write_or_warn(const std::function<void()>& write) {
  try {
    if (!lines_) store::check_holds_run(attempt_.folder, attempt_.run_id);
    // This is not checked for every line, which would poll a shared file system.
    if (Clock::now() - checked_at_ > std::chrono::seconds(5)) {
      checked_at_ = Clock::now();
      superseded_ = store::is_superseded(attempt_.folder, attempt_.number);
    }
    if (!superseded_) write();
  } catch (const Error& error) {
    if (!std::exchange(warned_, true)) warn("{}", error.what());
  }
}

void Writer::append_event(const std::string& record) {
  if (!wants_tensorboard_) return;
  if (!events_) {
    // TensorBoard reads the files in the order of their names.
    events_path_ = make_event_folder(attempt_.folder) /
                   fmt::format("{}{:06}", store::kTensorBoardPrefix, attempt_.number);
    events_ = open_for_append(events_path_);
    events_size_ = size_of(events_);
  }
  const std::string bytes = events_size_ == 0 ? encode_file_header(epoch_seconds()) + record : record;
  if (!write_all(events_.get(), bytes)) {
    const int code = errno;
    std::ignore = ftruncate(events_.get(), events_size_);  // TensorBoard cannot read past a partial record
    throw_errno("cannot write " + events_path_.string(), code);
  }
  events_size_ += std::ssize(bytes);
}

}  // namespace run::metrics
