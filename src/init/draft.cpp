#include "init/draft.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "config/keys.hpp"
#include "config/toml.hpp"
#include "plan/placeholders.hpp"

namespace run::init {
namespace {

constexpr size_t kDraftWidth = 100;

// Writes text as a TOML literal string if that avoids escapes, which make shell code hard to read.
std::string readable(const Json& value) {
  if (!value.is_string()) return config::toml_value(value);
  const auto& text = value.get_ref<const std::string&>();
  const bool plain = printable(text) == text && !contains(text, "'''") && !text.ends_with('\'');
  if (!plain || text.find_first_of("\"\\\n") == std::string::npos) return config::toml_value(value);
  return text.find_first_of("'\n") == std::string::npos ? "'" + text + "'" : "'''" + text + "'''";
}

std::string draft_value(const Json& value, bool is_script) {
  if (!value.is_array()) return readable(value);
  Strings items;
  for (const Json& item : value) items.push_back(readable(item));
  std::string line = "[" + join(items, ", ") + "]";
  if (is_script && items.size() > 1) return "[\n  " + join(items, ",\n  ") + ",\n]";
  if (line.size() <= kDraftWidth) return line;
  Strings lines{""};
  for (const std::string& item : items) {
    if (!lines.back().empty() && item.starts_with("\"-")) lines.emplace_back();
    lines.back() += " " + item + ",";
  }
  return "[\n " + join(lines, "\n ") + "\n]";
}

std::string as_comment(const std::string& text) {
  return "# " + replace_all(printable(text), "\n", "\n# ") + "\n";
}

bool is_placeholder(const std::string& name) {
  if (!contains(name, ".")) return has({"run_dir", "run_id", "local_dir"}, name);
  return std::ranges::all_of(name, [](char c) { return is_word_char(c) || c == '.' || c == '-'; }) &&
         plan::is_key_placeholder(name);
}

}  // namespace

Draft::Entry& Draft::entry(const std::string& key) {
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  return found != entries_.end() ? *found : entries_.emplace_back(Entry{key});
}

void Draft::set(const std::string& key, Json value, const std::string& comment) {
  entry(key) = {key, std::move(value), comment};
}

void Draft::suggest(const std::string& key, Json value, const std::string& comment) {
  entry(key) = {key, std::move(value), comment, false};
}

void Draft::append(const std::string& list, const std::string& item) { entry(list).value.push_back(item); }

void Draft::remark(const std::string& table, const std::string& text) { remarks_.emplace_back(table, text); }

void Draft::set_framework() {
  set("run.framework", "auto", "a Trainer or Lightning script reports, saves and resumes by itself");
}

void Draft::suggest_recovery(const std::string& resume_option, const std::string& output_option) {
  remark("recovery",
         "To be restarted after a fault, a preemption or the time limit, the program must be resumable.\n"
         "A Trainer or Lightning script is, and so is a program that uses run_client. Any other is if\n" +
             (output_option.empty() ? "it saves under {run_dir}"
                                    : "you give it " + output_option + " {run_dir}/ckpt") +
             " and you fill in checkpoint_glob and resume_args.");
  suggest("recovery.checkpoint_glob", "{run_dir}/ckpt/*.pt");
  suggest("recovery.resume_args", Json::array({resume_option, "{checkpoint}"}),
          "added to the command once there is one");
}

std::string Draft::table_text(std::string_view table) const {
  std::string text;
  for (const auto& [place, remark] : remarks_) text += place == table ? as_comment(remark) : "";
  std::vector<Entry> entries = entries_;
  std::ranges::stable_sort(entries, {}, [](const Entry& one) { return config::find_key(one.key, false); });
  for (const auto& [key, value, comment, active] : entries) {
    if (config::table_of(key) != table) continue;
    const std::string leaf = key.substr(table.size() + 1);
    const std::string line =
        fmt::format("{}{} = {}", active ? "" : "# ", contains(leaf, ".") ? config::toml_value(leaf) : leaf,
                    draft_value(value, table == "setup"));
    text += comment.empty() ? line + "\n" : fmt::format("{:<30}  {}", line, as_comment(comment));
  }
  return text;
}

std::string Draft::toml() const {
  std::string text = table_text("");
  for (const std::string& table : config::tables()) {
    const std::string body = table_text(table);
    if (!body.empty()) text += fmt::format("\n[{}]\n{}", table, body);
  }
  return text;
}

std::string escape_placeholders(std::string_view text) {
  const Strings parts = split(text, '{');
  std::string escaped = parts.front();
  for (const std::string& part : parts | std::views::drop(1)) {
    const std::string name = part.substr(0, part.find('}'));
    const bool is_filled = name != part && !escaped.ends_with('$') && is_placeholder(name);
    escaped += is_filled ? "{{" + name + "}" + part.substr(name.size()) : "{" + part;
  }
  return escaped;
}

std::string to_run_name(std::string_view text) {
  std::string name(text.substr(0, 100));
  std::ranges::replace_if(name, [](char c) { return !is_word_char(c) && c != '-' && c != '.'; }, '_');
  name.erase(0, name.find_first_not_of(".-"));
  return name.empty() ? "train" : name;
}

}  // namespace run::init
