#pragma once

#include <string>
#include <vector>

#include "base/json.hpp"
#include "base/text.hpp"

namespace run::init {

// Builds a commented TOML config for the user to read and edit.
class Draft {
 public:
  void set(const std::string& key, Json value, const std::string& comment = "");
  // Like set(), but the line is commented out.
  void suggest(const std::string& key, Json value, const std::string& comment = "");
  void append(const std::string& list, const std::string& item);
  // Adds a comment below the table's header, or at the top of the file if `table` is "".
  void remark(const std::string& table, const std::string& text);

  // Sets run.framework to "auto".
  void set_framework();
  // Suggests the keys that are needed to restart a program that saves its own checkpoints.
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

// Escapes placeholders such as {run_id}, so that the text is not changed when the config is used.
std::string escape_placeholders(std::string_view text);

// Turns the text into a valid run.name, which must be usable as a folder name.
std::string to_run_name(std::string_view text);

}  // namespace run::init
