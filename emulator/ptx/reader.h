#pragma once

#include "emulator/ptx/syntax.h"

namespace opcheck::emulator::ptx {

// Knows the form of statements, and nothing of their meaning. Throws Stopped, which names the line.
Module read_module(std::string_view text);

}  // namespace opcheck::emulator::ptx
