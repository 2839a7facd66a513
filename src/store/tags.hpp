#pragma once

#include "store/run_folder.hpp"

// The tags of a run or a sweep. Each is an empty file in its .tags/, so two commands at once lose none.
namespace run::store {

// Throws a UsageError if the text cannot be a tag.
void check_tag(const std::string& tag);

void add_tag(const fs::path& dir, const std::string& tag);
// Returns false if it did not have the tag.
bool remove_tag(const fs::path& dir, const std::string& tag);

Strings own_tags(const fs::path& dir);
// A point also has the tags of its sweep. The result is sorted.
Strings tags_of(const RunFolder& run);

}  // namespace run::store
