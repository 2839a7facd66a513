#include "store/json_log.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace run::store {

JsonLog::JsonLog(fs::path path) : path_(std::move(path)), file_(open_for_append(path_)) {
  const off_t size = size_of(file_);
  char last = '\n';
  if (size > 0) read_at(file_, size - 1, &last, 1);
  torn_ = last != '\n';
}

void JsonLog::append(const Json& line) {
  torn_ = !write_all(file_.get(), (torn_ ? "\n" : "") + to_line(line) + "\n");
  if (torn_) throw_errno("cannot write " + path_.string());
}

void JsonLog::sync() const {
  if (fsync(file_.get()) != 0) throw_errno("cannot write " + path_.string());
}

namespace {

std::vector<Json> objects_in(std::string_view contents) {
  std::vector<Json> lines;
  for (const std::string& text : split(contents, '\n')) {
    Json line = Json::parse(text, nullptr, false);
    if (line.is_object()) lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace

std::vector<Json> read_json_log(const fs::path& path) {
  return objects_in(read_file_if_there(path).value_or(""));
}

std::vector<Json> read_end_of_json_log(const fs::path& path) { return objects_in(tail_of(path)); }

}  // namespace run::store
