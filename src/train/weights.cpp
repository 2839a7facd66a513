#include "train/weights.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "checkpoint/verify.hpp"
#include "store/run_folder.hpp"
#include "store/safetensors_header.hpp"
#include "train/tensors.hpp"

namespace run {
namespace train {
namespace {

using Names = std::map<std::string, size_t, std::less<>>;  // each name in the model, with its tensor's index

// Finds the model's name for a tensor in the file, by removing the prefixes of Python's wrappers.
Names::const_iterator find_name(const Names& names, std::string_view name) {
  constexpr std::array<std::string_view, 3> kPrefixes{"module.", "model.", "_orig_mod."};
  while (!names.contains(name)) {
    const auto* prefix =
        std::ranges::find_if(kPrefixes, [&](std::string_view one) { return name.starts_with(one); });
    if (prefix == kPrefixes.end()) break;
    name.remove_prefix(prefix->size());
  }
  return names.find(name);
}

// Returns, for each tensor of the model, the name in the file to load it from.
std::vector<std::optional<std::string>> match(const NamedTensors& state, const store::SafetensorsReader& file,
                                              LeftOut& left_out) {
  Names names;
  for (size_t i = 0; i < state.size(); ++i) {
    names.emplace(state[i].name, i);
    for (const std::string& alias : state[i].aliases) names.emplace(alias, i);
  }
  std::vector<std::optional<std::string>> sources(state.size());
  std::vector<bool> named(state.size());
  std::set<std::string_view> taken;
  for (const auto& [name, info] : file.tensors()) {
    const auto found = find_name(names, name);
    // If the file has both "weight" and "model.weight", the exact name wins.
    if (found == names.end() || (found->first != name && file.tensors().contains(found->first)) ||
        !taken.insert(found->first).second) {
      left_out.unexpected.push_back(name);
      continue;
    }
    const at::Tensor& tensor = state[found->second].tensor;
    named[found->second] = true;
    if (tensor.sizes() == info.shape) {
      type_in(file, name);
      sources[found->second] = name;
    } else {
      left_out.misshapen.push_back(fmt::format("{} is {} in the file and {} in the model", found->first,
                                               info.shape, tensor.sizes().vec()));
    }
  }
  for (size_t i = 0; i < state.size(); ++i) {
    if (!named[i]) left_out.missing.push_back(state[i].name);
  }
  return sources;
}

std::string listed(const char* label, Strings names) {
  std::ranges::transform(names, names.begin(), store::shown_name);
  return names.empty() ? "" : fmt::format("\n  {}: {}", label, abridge(names, 50));
}

}  // namespace

fs::path weights_file(const fs::path& path) {
  if (!is_dir(path)) return path;
  const store::RunFolder folder{fs::canonical(path)};  // a link such as `last` may be changed meanwhile
  if (is_file(folder.info())) {
    const auto newest = checkpoint::newest_valid(folder.checkpoints());
    if (!newest)
      throw Error(path.string() + " has no valid checkpoint", "name another run, or a safetensors file");
    return newest->dir / kModelFile;
  }
  if (!is_file(folder.dir / kModelFile))
    throw Error(fmt::format("{} holds no {}", path.string(), kModelFile),
                "name a safetensors file, a checkpoint or a run folder");
  if (const auto damage = is_file(folder.dir / checkpoint::kManifestName)
                              ? checkpoint::find_damage(folder.dir)
                              : std::nullopt)
    throw Error(path.string() + " is not a valid checkpoint: " + *damage, "name an earlier one");
  return folder.dir / kModelFile;
}

LeftOut load_weights(torch::nn::Module& model, const store::SafetensorsReader& file, bool strict) {
  const NamedTensors state = state_of(model);
  LeftOut left_out;
  const auto sources = match(state, file, left_out);
  if (strict && !left_out.empty()) {
    throw Error(file.path().string() + " does not fit the model" + describe(left_out),
                "build the model as it was; or to load what fits, set train.strict_weights = false");
  }
  for (size_t i = 0; i < state.size(); ++i) {
    if (const auto& source = sources[i]) read_into(file, *source, state[i].tensor);
  }
  return left_out;
}

std::string describe(const LeftOut& left_out) {
  return listed("missing", left_out.missing) + listed("unexpected", left_out.unexpected) +
         listed("of another shape", left_out.misshapen);
}

void check_pins(const store::SafetensorsReader& file, const store::Metadata& pins, bool required,
                const std::string& hint) {
  for (const auto& [name, value] : pins) {
    const auto stored = file.metadata().find(name);
    if (stored == file.metadata().end() ? required : stored->second != value)
      throw Error(fmt::format("{} was trained with another {}", file.path().string(), name), hint);
  }
}

}  // namespace train

LeftOut load_weights(torch::nn::Module& model, const fs::path& path, bool strict) {
  return train::load_weights(model, store::SafetensorsReader(train::weights_file(path)), strict);
}

void save_weights(const torch::nn::Module& model, const fs::path& file) {
  const train::NamedTensors state = train::state_of(model);
  const store::SafetensorsLayout layout = train::layout_of(state, {{"format", "pt"}});
  const Fd out = open_file(file, O_WRONLY | O_CREAT | O_TRUNC);
  write_at(out, 0, layout.head, file);
  for (size_t i = 0; i < state.size(); ++i) {
    const at::Tensor bytes = train::bytes_of(state[i].tensor.cpu());
    write_at(out, layout.tensors[i].begin, {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()},
             file);
  }
  if (fsync(out.get()) != 0) throw_errno("cannot write " + file.string());
}

}  // namespace run
