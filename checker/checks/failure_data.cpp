#include "checker/checks/failure_data.h"

#include "checker/checks/verify.h"
#include "ops/support/text.h"
#include "ops/tensor/npy.h"

namespace opcheck {

// Beside large tensors, a few floats say nothing; lengths and factors still do.
void show_inputs(const Verification& verification, const Invocation& invocation) {
  const std::vector<Slot>& slots = verification.program().level(invocation.order).inputs;
  const auto is_large = [](const Slot& x) { return element_count(x.shape) > kMostShownElements; };
  const bool is_small_case = std::ranges::none_of(slots, is_large);
  for (size_t i = 0; i < slots.size() && verification.result.inputs.size() < kMostShownInputs;
       ++i) {
    const Values& x = invocation.inputs[i];
    const bool is_factor =
        slots[i].shape.empty() && i < verification.program().level(0).inputs.size();
    if (!x || is_large(slots[i]) || !(is_small_case || is_integer(slots[i].dtype) || is_factor))
      continue;
    ShownInput& shown = verification.result.inputs.emplace_back(
        ShownInput{slots[i].name, dtype_name(slots[i].dtype), x.shape()});
    for_each([&](double v) { shown.values.push_back({v}); }, x);
  }
}

void dump(const Verification& verification, const Invocation& invocation,
          const std::filesystem::path& root) {
  const std::filesystem::path folder = root / file_name_for(verification.result.id);
  std::error_code ignored;  // write_file says what is wrong
  std::filesystem::create_directories(folder, ignored);
  const auto save = [&](const std::string& file, const Values& values, DType dtype) {
    if (values) write_file(folder / (file + ".npy"), npy_bytes(values, dtype));
  };
  const Level& level = verification.program().level(invocation.order);
  for (size_t i = 0; i < level.inputs.size(); ++i)
    save(level.inputs[i].name, invocation.inputs[i], level.inputs[i].dtype);
  for (size_t i = 0; i < level.outputs.size(); ++i) {
    const Slot& slot = level.outputs[i];
    if (invocation.seen.done()) save(slot.name, invocation.seen.outputs[i], slot.dtype);
    if (!slot.present() || invocation.expected.empty()) continue;
    save(slot.name + ".expected", invocation.expected[i].value, DType::kF64);
    save(slot.name + ".allowed", verification.criterion(invocation, i).allowed(), DType::kF64);
  }
  write_file(folder / "spec.json", verification.result.spec + "\n");
  verification.result.notes.push_back("tensors saved in " + folder.string());
}

}  // namespace opcheck
