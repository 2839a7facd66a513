#pragma once

namespace run::train {

// Has a crash, and the SIGABRT that a worker sends a hung rank, write the thread's stack to stderr.
// A handler that the program has set stays.
void print_stack_on_crash();

}  // namespace run::train
