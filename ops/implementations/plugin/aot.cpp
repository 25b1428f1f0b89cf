#include "ops/implementations/plugin/plugins.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

class Aot : public Implementation {
 public:
  Aot(const SharedLibrary& library, std::string function)
      : kernel_(reinterpret_cast<Kernel>(library.find(function))),
        function_(std::move(function)),
        needs_extra_(library.find(function_ + "Init") != nullptr) {
    if (kernel_ == nullptr) throw Error(cat(library.name(), " has no function ", function_, "."));
  }

  Support open(const Program* /*program*/, const Settings& /*settings*/) override {
    if (needs_extra_) return {-1, function_ + "Init needs MindSpore's own AotExtra object"};
    return {0, "an aot kernel has no derivatives; define its backward pass as an op of its own"};
  }

  // The parameters are the inputs that are present, then the outputs.
  Outcome call(const Call& call) override {
    std::vector<TensorView> tensors = call.inputs;
    tensors.insert(tensors.end(), call.outputs.begin(), call.outputs.end());
    std::vector<void*> data;
    std::vector<int> ranks;
    std::vector<int64_t*> shapes;
    std::deque<std::string> names;
    std::vector<const char*> dtypes;
    for (TensorView& tensor : tensors) {
      if (tensor.data == nullptr) continue;
      if (!are_dense_strides(tensor.strides, tensor.shape)) {
        return {Outcome::Status::kUnsupported, "the aot signature passes no strides"};
      }
      data.push_back(tensor.data);
      ranks.push_back(static_cast<int>(tensor.shape.size()) - (tensor.is_complex ? 1 : 0));
      shapes.push_back(tensor.shape.data());
      dtypes.push_back(names
                           .emplace_back(tensor.is_complex
                                             ? cat("complex", 2 * bit_size(tensor.dtype))
                                             : long_dtype_name(tensor.dtype))
                           .c_str());
    }
    const int code = kernel_(static_cast<int>(data.size()), data.data(), ranks.data(),
                             shapes.data(), dtypes.data(), stream_of(call), nullptr);
    return code == 0 ? Outcome{}
                     : Outcome{Outcome::Status::kError, cat(function_, " returned ", code)};
  }

 private:
  using Kernel = int (*)(int, void**, int*, int64_t**, const char**, void*, void*);
  Kernel kernel_;
  std::string function_;
  bool needs_extra_;
};

}  // namespace

std::unique_ptr<Implementation> make_aot(const SharedLibrary& library,
                                         const std::string& function) {
  return std::make_unique<Aot>(library, function);
}

}  // namespace opcheck
