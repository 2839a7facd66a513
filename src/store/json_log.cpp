#include "store/json_log.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace run::store {

JsonLog::JsonLog(fs::path path) : path_(std::move(path)), file_(open_for_append(path_)) {
  line_is_incomplete_ = size_of(file_) > 0 && tail_of(path_, 0, 1) != "\n";
}

void JsonLog::append(const Json& line) {
  line_is_incomplete_ = !write_all(file_.get(), (line_is_incomplete_ ? "\n" : "") + to_line(line) + "\n");
  if (line_is_incomplete_) throw_errno("cannot write " + path_.string());
}

void JsonLog::sync() const {
  if (fsync(file_.get()) != 0) throw_errno("cannot write " + path_.string());
}

}  // namespace run::store
