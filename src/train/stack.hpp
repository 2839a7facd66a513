#pragma once

namespace run::train {

// Makes a crash, or the SIGABRT that a worker sends to a hung rank, write the thread's stack to stderr. A
// handler that the program has set is not replaced.
void print_stack_on_crash();

}  // namespace run::train
