#include "store/json_log.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "store/flat_json.hpp"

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

Json parse_line(std::string_view line) {
  constexpr size_t kUsualFields = 16;
  Json object = Json::object();
  auto& fields = object.get_ref<Json::object_t&>();
  fields.reserve(kUsualFields);
  const auto add = [&](std::string_view name, const FlatValue& value) {
    std::visit([&](const auto& plain) { fields[std::string(name)] = plain; }, value);
  };
  if (scan_flat_json(line, add)) return object;
  object = line.empty() ? Json() : Json::parse(line, nullptr, false);
  return object.is_object() ? std::move(object) : Json();
}

}  // namespace run::store
