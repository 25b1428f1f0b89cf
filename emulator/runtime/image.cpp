#include "emulator/runtime/image.h"

#include <cstring>

#include "emulator/instructions/types.h"
#include "emulator/ptx/reader.h"
#include "emulator/report.h"
#include "ops/support/text.h"

namespace opcheck::emulator {

void LoadedImage::load(Memory& memory) {
  if (module_) return;
  if (!image_.lack.empty()) throw Stopped(Fault::Kind::kUnsupported, image_.lack);
  ptx::Module module = ptx::read_module(image_.ptx);
  for (const auto& [name, number] : module.function_numbers)
    addresses_[name] = kFunctionWindow + number;
  std::map<const ptx::Variable*, Region*> regions;
  for (const auto& [name, variable] : module.variables) {
    if (variable.is_extern || (variable.space != Space::kGlobal && variable.space != Space::kConst))
      continue;
    const std::string title = "the variable " + readable_name(name);
    Region& region = variable.is_managed ? memory.allocate_for_both(title, variable.bytes)
                                         : memory.allocate(title, variable.bytes);
    region.states = nullptr;  // Such variables start as zeros.
    region.is_read_only = variable.space == Space::kConst;
    addresses_[name] = region.address;
    regions[&variable] = &region;
  }
  for (const auto& [variable, region] : regions) initialise(*variable, *region);
  module_ = std::move(module);
}

void LoadedImage::initialise(const ptx::Variable& variable, Region& region) const {
  using Form = ptx::Operand::Kind;
  std::byte* next = region.data;
  for (const ptx::Operand& value : variable.initial) {
    uint64_t bits = value.bits;
    if (value.kind == Form::kName && addresses_.contains(value.name)) {
      bits += addresses_.at(value.name);
    } else if (value.kind == Form::kDouble && variable.type == "f32") {
      bits = bits_of(static_cast<float>(as<double>(bits)));
    } else if (value.kind == Form::kName || value.kind >= Form::kAddress) {
      throw Stopped(Fault::Kind::kUnsupported, cat("the emulator cannot initialise ", region.name));
    }
    std::memcpy(next, &bits, std::min(variable.element_bytes, sizeof bits));
    next += variable.element_bytes;
  }
}

const Kernel& LoadedImage::kernel(const std::string& name, Memory& memory) {
  if (const auto known = kernels_.find(name); known != kernels_.end()) return known->second;
  load(memory);
  const auto number = module_->function_numbers.find(name);
  const ptx::Function* function =
      number == module_->function_numbers.end() ? nullptr : &module_->functions[number->second];
  if (function == nullptr || !function->is_kernel || function->scopes.empty())
    throw Stopped(Fault::Kind::kUnsupported, cat("the PTX has no kernel ", readable_name(name)));
  if (!function->unknown_directive.empty()) {
    throw Stopped(Fault::Kind::kUnsupported,
                  cat("the emulator lacks the PTX directive ", function->unknown_directive,
                      ", which the kernel ", readable_name(name), " has"));
  }
  Kernel linked = link_kernel(*module_, *function, addresses_);
  linked.hardware_registers = image_.registers[name];
  return kernels_[name] = std::move(linked);
}

Region& LoadedImage::variable(const std::string& name, Memory& memory) {
  load(memory);
  const auto found = addresses_.find(name);
  Region* region = found == addresses_.end() ? nullptr : memory.find(found->second, 0);
  if (region == nullptr)
    throw Stopped(Fault::Kind::kUnsupported, cat("the PTX has no variable ", readable_name(name)));
  return *region;
}

}  // namespace opcheck::emulator
