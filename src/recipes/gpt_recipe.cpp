#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "recipes/gpt.hpp"
#include "recipes/recipes.hpp"
#include "recipes/text.hpp"
#include "recipes/token_files.hpp"

namespace run::recipes {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kGpt2Vocabulary = 50304;  // its 50257 tokens, rounded up as nanoGPT does

struct Corpus {
  at::Tensor train;
  at::Tensor validation;
  int64_t vocabulary = 0;
  std::optional<Text> text;  // if the tokens are characters
};

std::string read_bytes(const Config& config, const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    config.reject("data.path", "cannot read " + path.string(),
                  "it must be on a file system that every node sees");
  std::string bytes(fs::file_size(path), '\0');
  if (!file.read(bytes.data(), std::ssize(bytes)))
    config.reject("data.path", "cannot read all of " + path.string(), "is it being changed?");
  return bytes;
}

Corpus read_text(const Config& config, const fs::path& path) {
  if (config.has("model.vocabulary"))
    config.reject("model.vocabulary", "model.vocabulary is for token files; a text has its own", "remove it");
  const Text text(read_bytes(config, path));
  const at::Tensor& tokens = text.tokens();
  const auto cut = static_cast<int64_t>(static_cast<double>(tokens.size(0)) *
                                        (1 - config.get<double>("data.val_fraction")));
  return {tokens.slice(0, 0, cut), tokens.slice(0, cut), text.vocabulary_size(), text};
}

Corpus read_token_files(const Config& config, const fs::path& dir) {
  Corpus corpus;
  try {
    corpus = {map_tokens(dir / "train.bin"), map_tokens(dir / "val.bin")};
  } catch (const std::runtime_error& error) {
    config.reject("data.path", error.what(), "write the tokens as numpy.uint16, with tofile");
  }
  TokenMeta meta;
  if (const fs::path file = dir / "meta.pkl"; fs::exists(file)) {
    const std::string pickle = read_bytes(config, file);
    try {
      meta = read_meta(pickle);
    } catch (const std::runtime_error& error) {
      config.reject("data.path", "cannot use " + file.string() + ": " + error.what(),
                    "move it away, and set model.vocabulary");
    }
  }
  if (!meta.characters.empty()) corpus.text = Text::of_alphabet(meta.characters);
  corpus.vocabulary = config.get("model.vocabulary", meta.vocabulary.value_or(kGpt2Vocabulary));
  return corpus;
}

// Tokens that are not characters are written as their numbers.
at::Tensor read_prompt(const Config& config, const Corpus& corpus, int64_t context) {
  if (!config.has("train.prompt")) return corpus.validation.slice(0, 0, context);
  const auto prompt = config.get<std::string>("train.prompt");
  std::vector<int64_t> tokens;
  const auto reject = [&](std::string_view where) {
    config.reject("train.prompt",
                  "train.prompt has something that is no token of the data, at \"" + std::string(where) + '"',
                  corpus.text ? "use only characters that the data has"
                              : "give the tokens' numbers, 0 to " + std::to_string(corpus.vocabulary - 1) +
                                    ", with spaces between");
  };
  if (corpus.text) {
    std::string_view rest = prompt;
    tokens = corpus.text->encode(rest);
    if (!rest.empty()) reject(rest);
  } else {
    std::istringstream words(prompt);
    for (std::string word; words >> word;) {
      int64_t& token = tokens.emplace_back(-1);
      const char* end = std::to_address(word.end());
      if (std::from_chars(word.data(), end, token).ptr != end || token < 0 || token >= corpus.vocabulary)
        reject(word);
    }
  }
  if (tokens.empty()) reject(prompt);
  return at::tensor(tokens);
}

std::string spell(const Corpus& corpus, const at::Tensor& tokens) {
  if (corpus.text) return corpus.text->decode(tokens);
  std::string numbers;
  for (const at::Tensor& token : tokens.cpu().unbind())
    numbers += (numbers.empty() ? "" : " ") + std::to_string(token.item<int64_t>());
  return numbers;
}

}  // namespace

void train_gpt(Session& session) {
  const Config& config = session.config();
  const fs::path path = config.get<std::string>("data.path");
  const Corpus corpus = fs::is_directory(path) ? read_token_files(config, path) : read_text(config, path);
  const auto context = config.get<int64_t>("model.context");
  const std::string length = std::to_string(corpus.train.size(0) + corpus.validation.size(0)) +
                             (corpus.text ? " characters" : " tokens");
  if (std::min(corpus.train.size(0), corpus.validation.size(0)) <= context) {
    config.reject("data.path", "the text has only " + length,
                  "both splits need more than model.context: use a longer text or a shorter context");
  }
  const at::Tensor prompt = read_prompt(config, corpus, context);
  session.print("text of " + length + ", " + std::to_string(corpus.vocabulary) + " different");

  Gpt model({.vocabulary = corpus.vocabulary,
             .context = context,
             .layers = config.get<int64_t>("model.layers"),
             .heads = config.get<int64_t>("model.heads"),
             .width = config.get<int64_t>("model.width"),
             .dropout = config.get<double>("model.dropout"),
             .bias = config.get<bool>("model.bias")});
  Trainer trainer(session, model, [&](const Batch& batch) {
    return at::cross_entropy_loss(model.forward(batch.input).flatten(0, 1), batch.target.flatten());
  });
  if (corpus.text) trainer.pin("vocabulary", corpus.text->vocabulary_json());
  trainer.fit(Windows(corpus.train, context, 1, corpus.vocabulary),
              Windows(corpus.validation, context, context, corpus.vocabulary));

  const auto sample_length = config.get<int64_t>("train.sample_length");
  if (!session.is_main() || sample_length == 0) return;
  const auto busy = session.busy(std::chrono::hours(24));
  session.seed_rank();  // so that the weights and the seed alone decide the sample
  const at::Tensor sample = model.generate(prompt, sample_length, config.get<double>("train.temperature"));
  session.print("--- sample ---\n" +
                spell(corpus, config.has("train.prompt") ? at::cat({prompt, sample.cpu()}) : sample) +
                "\n--------------");
}

}  // namespace run::recipes
