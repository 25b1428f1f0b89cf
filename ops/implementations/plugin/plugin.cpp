#include "ops/implementations/plugin/plugins.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Kernel = int (*)(const opcheck_call*);

class Plugin : public Implementation {
 public:
  Plugin(SharedLibrary library, const Naming& naming)
      : library_(std::move(library)), naming_(naming) {}

  Support open(const Program* /*program*/, const Settings& /*settings*/) override {
    const std::string& op = naming_.op;
    find_kernels(op);
    const int count = static_cast<int>(kernels_.size());
    return {count - 1, cat(library_.name(), " has no ", plugin_symbol(op, count))};
  }

  Outcome call(const Call& call) override {
    return call_kernel(kernels_.at(call.order), plugin_symbol(naming_.op, call.order), call,
                       naming_);
  }

 private:
  std::string plugin_symbol(const std::string& op, int order) const {
    const char* kind = naming_.is_forward ? "_jvp" : "_grad";
    return cat("opcheck_", op, order > 0 ? kind : "", order > 1 ? std::to_string(order) : "");
  }

  // An order that could never be reached must not go unchecked in silence.
  void find_kernels(const std::string& op) {
    kernels_.clear();
    for (int order = 0; order <= kMaxOrder; ++order) {
      void* address = library_.find(plugin_symbol(op, order));
      if (address == nullptr) continue;
      if (std::ssize(kernels_) < order) {
        throw Error(cat(library_.name(), " exports ", plugin_symbol(op, order), " but not ",
                        plugin_symbol(op, static_cast<int>(kernels_.size())),
                        ". Each order is checked on top of the one before it."));
      }
      kernels_.push_back(reinterpret_cast<Kernel>(address));
    }
  }

  SharedLibrary library_;
  const Naming& naming_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Implementation> make_plugin(SharedLibrary library, const Naming& naming) {
  return std::make_unique<Plugin>(std::move(library), naming);
}

}  // namespace opcheck
