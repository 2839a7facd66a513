// run-train: the built-in recipes, written against the public headers alone.

#include "recipes/recipes.hpp"

int main(int argc, char** argv) {
  return run::main(argc, argv, [](run::Session& session) {
    const bool gpt = session.config().get<std::string>("train.recipe") == "gpt";
    (gpt ? run::recipes::train_gpt : run::recipes::train_classifier)(session);
  });
}
