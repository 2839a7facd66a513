#include "store/tags.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"

namespace run::store {
namespace {

constexpr const char* kTagsDir = ".tags";
constexpr size_t kLongestTag = 100;

}  // namespace

void check_tag(const std::string& tag) {
  if (!tag.empty() && tag.size() <= kLongestTag && printable(tag) == tag && !has_control_chars(tag) &&
      trim(tag) == tag && !tag.starts_with('.') && !contains_any(tag, {"/", ","}))
    return;
  throw UsageError(
      fmt::format("'{:.120}' cannot be a tag", tag),
      fmt::format("use up to {} bytes of plain text, with no slash or comma, and no dot at the start",
                  kLongestTag));
}

void add_tag(const fs::path& dir, const std::string& tag) {
  create_dir(dir / kTagsDir);
  open_file(dir / kTagsDir / tag, O_WRONLY | O_CREAT);
}

bool remove_tag(const fs::path& dir, const std::string& tag) { return fs::remove(dir / kTagsDir / tag); }

Strings own_tags(const fs::path& dir) { return list_dir(dir / kTagsDir); }

Strings tags_of(const RunFolder& run) {
  Strings all;
  std::ranges::set_union(own_tags(run.dir), run.is_point() ? own_tags(run.dir.parent_path()) : Strings(),
                         std::back_inserter(all));
  return all;
}

}  // namespace run::store
