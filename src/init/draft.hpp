#pragma once

#include <string>
#include <vector>

#include "base/json.hpp"
#include "base/text.hpp"

namespace run::init {

// A config that is being written for someone to read and change.
class Draft {
 public:
  void set(const std::string& key, Json value, const std::string& comment = "");
  // The same, commented out.
  void suggest(const std::string& key, Json value, const std::string& comment = "");
  void append(const std::string& list, const std::string& item);
  // A comment under the table's name, or with "" at the top.
  void remark(const std::string& table, const std::string& text);

  // For a program of the user's own.
  void set_framework();
  // Suggests the keys by which a program that saves by itself is restarted.
  void suggest_recovery(const std::string& resume_option = "--resume", const std::string& output_option = "");

  std::string toml() const;

 private:
  struct Entry {
    std::string key;
    Json value;
    std::string comment;
    bool active = true;
  };
  Entry& entry(const std::string& key);
  std::string table_text(std::string_view table) const;

  std::vector<Entry> entries_;
  std::vector<std::pair<std::string, std::string>> remarks_;
};

// Escapes what a config would fill in, such as {run_id}, so that the text stays as it is.
std::string without_placeholders(std::string_view text);

// A run.name that is as near to the text as a folder's name can be.
std::string name_like(std::string_view text);

}  // namespace run::init
