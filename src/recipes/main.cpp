// run-train: the built-in recipes, written against the public headers alone.

#include <filesystem>
#include <fstream>

#include "recipes/gpt.hpp"
#include "recipes/text.hpp"
#include "run/trainer.hpp"

namespace run::recipes {
namespace {

Text read_text(const Config& config) {
  const auto path = config.get<std::string>("data.path");
  std::ifstream file(path, std::ios::binary);
  if (!file)
    config.reject("data.path", "cannot read " + path, "it must be on a file system that every node sees");
  std::string bytes(std::filesystem::file_size(path), '\0');
  if (!file.read(bytes.data(), std::ssize(bytes)))
    config.reject("data.path", "cannot read all of " + path, "is it being changed?");
  return Text(bytes);
}

void train_gpt(Session& session) {
  const Config& config = session.config();
  const Text text = read_text(config);
  const auto context = config.get<int64_t>("model.context");
  const int64_t length = text.tokens().size(0);
  const auto cut =
      static_cast<int64_t>(static_cast<double>(length) * (1 - config.get<double>("data.val_fraction")));
  if (std::min(cut, length - cut) <= context) {
    config.reject("data.path", "the text has only " + std::to_string(length) + " characters",
                  "both splits need more than model.context: use a longer text or a shorter context");
  }
  const at::Tensor validation = text.tokens().slice(0, cut);
  session.print("text of " + std::to_string(length) + " characters, " +
                std::to_string(text.vocabulary_size()) + " different");

  Gpt model({.vocabulary = text.vocabulary_size(),
             .context = context,
             .layers = config.get<int64_t>("model.layers"),
             .heads = config.get<int64_t>("model.heads"),
             .width = config.get<int64_t>("model.width"),
             .dropout = config.get<double>("model.dropout"),
             .bias = config.get<bool>("model.bias")});
  Trainer trainer(session, model, [&](const Batch& batch) {
    return at::cross_entropy_loss(model.forward(batch.input).flatten(0, 1), batch.target.flatten());
  });
  trainer.pin("vocabulary", text.vocabulary_json());
  trainer.fit(Windows(text.tokens().slice(0, 0, cut), context, 1), Windows(validation, context, context));

  const auto sample_length = config.get<int64_t>("train.sample_length");
  if (!session.is_main() || sample_length == 0) return;
  const at::Tensor sample = model.generate(validation.slice(0, 0, context), sample_length);
  session.print("--- sample ---\n" + text.decode(sample) + "\n--------------");
}

}  // namespace
}  // namespace run::recipes

int main(int argc, char** argv) { return run::main(argc, argv, run::recipes::train_gpt); }
