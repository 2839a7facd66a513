#include <optional>
#include <set>

#include "recipes/classifier.hpp"
#include "recipes/idx.hpp"
#include "recipes/recipes.hpp"

namespace run::recipes {
namespace {

namespace fs = std::filesystem;

struct Images : Dataset {
  Images(at::Tensor all_pixels, at::Tensor all_labels)
      : pixels(std::move(all_pixels)), labels(std::move(all_labels)) {}

  int64_t size() const override { return labels.size(0); }
  bool can_read_ahead() const override { return true; }
  Batch get(std::span<const int64_t> indices) const override {
    const at::Tensor rows = at::tensor(at::IntArrayRef(indices.data(), indices.size()));
    return {pixels.index_select(0, rows).permute({0, 3, 1, 2}) / 255.0, labels.index_select(0, rows)};
  }
  Images slice(int64_t begin, int64_t end) const {
    return {pixels.slice(0, begin, end), labels.slice(0, begin, end)};
  }

  at::Tensor pixels;  // [images, height, width, colours]
  at::Tensor labels;
};

// Reads the file that has `part` in its name. The tensor is undefined if there is no such file.
at::Tensor read_file_named(const Config& config, const std::string& part) {
  std::set<fs::path> plain_names;
  for (const auto& entry : fs::directory_iterator(config.get<std::string>("data.path"))) {
    const fs::path& path = entry.path();
    const std::string name = path.filename();
    const bool fits = name.find(part) != std::string::npos && !name.starts_with('.') &&
                      (name.ends_with("ubyte") || name.ends_with("ubyte.gz")) && entry.is_regular_file();
    if (fits) plain_names.insert(path.extension() == ".gz" ? path.parent_path() / path.stem() : path);
  }
  if (plain_names.empty()) return {};
  const fs::path& path = *plain_names.begin();
  if (plain_names.size() > 1) {
    config.reject("data.path", path.string() + " is not the only file with " + part + " in its name",
                  "keep each dataset in a folder of its own");
  }
  try {
    return read_idx(fs::is_regular_file(path) ? path : fs::path(path.string() + ".gz"));
  } catch (const std::runtime_error& error) {
    config.reject("data.path", error.what(), "fetch it again");
  }
}

std::optional<Images> read_split(const Config& config, const std::string& split) {
  const at::Tensor pixels = read_file_named(config, split + "-images");
  const at::Tensor labels = read_file_named(config, split + "-labels");
  if (!pixels.defined() && !labels.defined()) return std::nullopt;
  if (!pixels.defined() || !labels.defined()) {
    config.reject(
        "data.path", "the " + split + " split has no " + (pixels.defined() ? "labels" : "images"),
        "it needs " + split + "-images-idx3-ubyte and " + split + "-labels-idx1-ubyte, gzipped or not");
  }
  if (pixels.dim() < 3 || labels.dim() != 1 || pixels.size(0) != labels.size(0)) {
    config.reject("data.path",
                  c10::str("the ", split, " split does not have one label for each image: their shapes are ",
                           labels.sizes(), " and ", pixels.sizes()),
                  "take both files from one dataset");
  }
  return Images(pixels.dim() == 3 ? pixels.unsqueeze(3) : pixels, labels.to(at::kLong));
}

Images read_training_split(const Config& config) {
  const auto images = read_split(config, "train");
  if (!images) {
    config.reject("data.path", config.get<std::string>("data.path") + " has no train-images-idx3-ubyte",
                  "name a folder with the files of MNIST or its like, gzipped or not");
  }
  if (images->size() < 2 || std::min(images->pixels.size(1), images->pixels.size(2)) < 4)
    config.reject("data.path", "the training images are too few or too small",
                  "use 2 or more, of at least 4 by 4");
  return *images;
}

}  // namespace

void train_classifier(Session& session) {
  const Config& config = session.config();
  const Images images = read_training_split(config);
  const int64_t classes = images.labels.max().item<int64_t>() + 1;
  std::optional<Images> test = read_split(config, "t10k");
  if (!test) test = read_split(config, "test");
  if (test &&
      (test->pixels[0].sizes() != images.pixels[0].sizes() || test->labels.max().item<int64_t>() >= classes))
    config.reject("data.path", "the test images differ from the training images in size or classes",
                  "take both from one dataset");
  session.print(
      std::to_string(images.size()) + " images of " + std::to_string(classes) + " classes" +
      (test ? ", and " + std::to_string(test->size()) + " for the test" : ", and no t10k-images to test on"));

  Classifier model({.colours = images.pixels.size(3),
                    .height = images.pixels.size(1),
                    .width = images.pixels.size(2),
                    .classes = classes,
                    .channels = config.get<int64_t>("model.channels"),
                    .hidden = config.get<int64_t>("model.hidden"),
                    .dropout = config.get<double>("model.dropout")},
                   session.world());
  Trainer trainer(session, model, [&](const Batch& batch) {
    const at::Tensor logits = model.forward(batch.input);
    return Result{at::cross_entropy_loss(logits, batch.target),
                  {{"accuracy", logits.argmax(1).eq(batch.target).mean(at::kDouble)}}};
  });
  const int64_t kept =
      std::llround(static_cast<double>(images.size()) * config.get<double>("data.val_fraction"));
  const int64_t cut = images.size() - std::clamp<int64_t>(kept, 1, images.size() - 1);
  trainer.fit(images.slice(0, cut), images.slice(cut, images.size()));
  if (test) trainer.test(*test);
}

}  // namespace run::recipes
