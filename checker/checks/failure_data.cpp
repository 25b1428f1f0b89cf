#include "checker/checks/failure_data.h"

#include "ops/support/text.h"
#include "ops/tensor/npy.h"

namespace opcheck {

// Beside large tensors, a few floats say nothing; lengths and factors still do.
std::vector<ShownInput> shown_inputs(const Program& program, const Invocation& invocation) {
  std::vector<ShownInput> all;
  const std::vector<Slot>& slots = program.at_order(invocation.order).inputs;
  const auto is_large = [](const Slot& x) { return element_count(x.shape) > kMostShownElements; };
  const bool is_small_case = std::ranges::none_of(slots, is_large);
  for (size_t i = 0; i < slots.size() && all.size() < kMostShownInputs; ++i) {
    const Values& x = invocation.inputs[i];
    const bool is_factor = slots[i].shape.empty() && i < program.at_order(0).inputs.size();
    if (!x || is_large(slots[i]) || !(is_small_case || is_integer(slots[i].dtype) || is_factor))
      continue;
    ShownInput& shown =
        all.emplace_back(ShownInput{slots[i].name, dtype_name(slots[i].dtype), x.shape()});
    for_each([&](double v) { shown.values.push_back({v}); }, x);
  }
  return all;
}

void dump(const Program& program, const Invocation& invocation, const std::string& spec,
          const std::filesystem::path& folder) {
  std::error_code ignored;  // write_file says what is wrong
  std::filesystem::create_directories(folder, ignored);
  const auto save = [&](const std::string& file, const Values& values, DType dtype,
                        const Slot& slot) {
    if (values) write_file(folder / (file + ".npy"), npy_bytes(values, dtype, slot.is_complex));
  };
  const DerivativeOrder& tensors = program.at_order(invocation.order);
  for (size_t i = 0; i < tensors.inputs.size(); ++i)
    save(tensors.inputs[i].name, invocation.inputs[i], tensors.inputs[i].dtype, tensors.inputs[i]);
  for (size_t i = 0; i < tensors.outputs.size(); ++i) {
    const Slot& slot = tensors.outputs[i];
    if (invocation.seen.done()) save(slot.name, invocation.seen.outputs[i], slot.dtype, slot);
    if (!slot.present() || invocation.expected.empty()) continue;
    save(slot.name + ".expected", invocation.expected[i].value, DType::kF64, slot);
    save(slot.name + ".allowed", invocation.criterion(i).allowed(), DType::kF64, slot);
  }
  write_file(folder / "spec.json", spec + "\n");
}

std::string file_name_for(const std::string& id) {
  std::string name = id.substr(0, 80);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return cat(name, "-", sha256(id).substr(0, 8));
}

}  // namespace opcheck
