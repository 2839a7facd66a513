#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/random.hpp"
#include "config/load.hpp"

namespace run {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// A folder that lives as long as the object.
class TempDir {
 public:
  TempDir() : path_(fs::canonical(fs::temp_directory_path()) / ("run-test-" + random_hex(6))) {
    create_dir(path_);
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

  fs::path write(const std::string& name, std::string_view contents) const {
    fs::create_directories((path_ / name).parent_path());
    replace_file(path_ / name, contents);
    return path_ / name;
  }

 private:
  fs::path path_;
};

// "cause | hint" of the error of type E that the function throws.
template <typename E = UsageError>
std::string error_of(const std::function<void()>& function) {
  try {
    function();
  } catch (const E& error) {
    return error.what() + (" | " + error.hint());
  }
  return "(nothing was thrown)";
}

// The config of a file named c.toml with this text.
inline config::Config config_of(const std::string& text, const Strings& overrides = {}, const Env& env = {}) {
  const TempDir dir;
  return config::load(dir.write("c.toml", text), overrides, env);
}

}  // namespace run
