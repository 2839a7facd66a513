#pragma once

#include "run/session.hpp"

namespace run::recipes {

void train_gpt(Session& session);
void train_classifier(Session& session);

}  // namespace run::recipes
