#include <iostream>

#include "checker/cli/commands.h"
#include "ops/library/library.h"
#include "ops/support/text.h"
#include "reports/gate.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

std::string signature_text(const Op& op) {
  constexpr std::array kMarks{"", "?", "..."};
  std::vector<std::string> parts = collect(op.inputs, [&](const InputDeclaration& input) {
    return input.name + kMarks.at(static_cast<size_t>(input.kind));
  });
  for (const AttributeDeclaration& each : op.attributes) {
    parts.push_back(
        cat(each.name, "=",
            each.choices.empty() ? attribute_text(each.initial) : join(each.choices, "|")));
  }
  return cat(op.name, "(", join(parts), ")");
}

void list_library() {
  std::cout << "Ops (where there is a choice, the first is the default):\n";
  for (const OpPointer& op : library())
    std::cout << "  " << signature_text(*op) << "\n      " << op->summary << "\n";
  const auto built = [](const char* file) {
    return std::filesystem::exists(installed("lib/opcheck") / file) ? "" : " (not in this build)";
  };
  std::cout
      << "\nImplementations:\n"
      << "  cpu                            the project's own, on BLIS\n"
      << "  cuda                           the project's own, on cuBLASLt and NVRTC"
      << built("cuda.so") << "\n"
      << "  onednn                         oneDNN's matrix products" << built("onednn.so") << "\n"
      << "  FILE.so, .c, .cpp, .cu         a plug-in written against opcheck/plugin.h\n"
      << "  aot:FILE:FUNCTION              a kernel with MindSpore's aot signature\n"
      << "  torch, jax, paddle, mindspore  that framework's own op and autodiff\n"
      << "  torch:FILE.py[:FUNCTION]       your function; likewise jax, paddle, mindspore, numpy\n";
}

}  // namespace

int list_command(const Options& options) {
  if (options.operands.empty()) {
    list_library();
    return kExitVerified;
  }
  const Plan plan = make_plan(options.operands, options.reading, options.selection);
  int64_t count = 0;
  for (const Job& job : plan.jobs) {
    const Signature& signature = job.spec->signature;
    const auto text_of = [](const InputSignature& x) {
      return cat(x.input, " ", shape_text(owners_shape(x.shape, x.is_complex)));
    };
    for (const Target& target : job.targets) {
      std::cout << printable(cat(result_id(*job.spec, target.name), "  ", signature.op->name, " ",
                                 dtype_name(signature.dtype, signature.is_complex), "  ",
                                 join(collect(signature.inputs, text_of))))
                << "\n";
      ++count;
    }
  }
  for (const std::string& gap : plan.unselected) std::cerr << printable(gap) << "\n";
  std::cout << counted(count, "case") << "\n";
  return count > 0 || plan.shard ? kExitVerified : kExitUnverified;
}

}  // namespace opcheck
