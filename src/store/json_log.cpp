#include "store/json_log.hpp"

#include <unistd.h>

#include <algorithm>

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

std::vector<Json> read_json_log(const fs::path& path) {
  const std::string contents = read_file_if_there(path).value_or("");
  std::vector<Json> lines;
  for (std::string_view rest = contents; !rest.empty();) {
    const std::string_view text = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), text.size() + 1));
    Json line = Json::parse(text, nullptr, false);
    if (line.is_object()) lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace run::store
