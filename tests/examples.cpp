// Prints each primitive's name and example, for the tests that run them through the program.
#include <iostream>

#include "ops/graph/primitive.h"

int main() {
  for (const opcheck::Primitive& each : opcheck::primitives())
    std::cout << each.name << ' ' << each.example.part << '\n';
}
