// Prints the tables of docs/config.md.

#include <iostream>

#include "config/reference.hpp"

int main() { std::cout << run::config::key_reference(); }
