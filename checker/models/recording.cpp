#include "checker/models/recording.h"

#include <unistd.h>

#include "checker/limits.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// The narrowest dtype that holds all of its values.
DType narrowest_dtype(const Values& values) {
  for (const DType dtype : {DType::kBF16, DType::kF16, DType::kF32}) {
    const auto changes = [format = format_of(dtype)](double v) {
      return is_finite(v) && round_to(format, v) != v;
    };
    if (count_if(changes, values) == 0) return dtype;
  }
  return DType::kF64;
}

}  // namespace

Recording::Recording(AskPython ask, std::string framework, Exchange& request,
                     const std::filesystem::path& dump)
    : ask_(std::move(ask)), framework_(std::move(framework)) {
  if (!dump.empty()) dump_.emplace(dump);
  for (size_t i = 0; dump_ && i < dump_->names().size(); ++i) {
    const int tensor = -1 - static_cast<int>(i);
    const TensorFile::Header header = dump_->header(i);
    forms_[tensor] = {header.shape, {}, header.holds_floats};
    entries.push_back({dump_->names()[i], tensor});
  }
  const Json answer = without_error(request.send(ask_, framework_));
  note_forms(answer);
  raised = answer.value("raised", "");
  for (const Json& entry : answer.value("recorded", Json::array())) {
    const Json gradient = entry.value("gradient", Json());
    entries.push_back({entry.at("name"), entry.at("tensor"),
                       gradient.is_null() ? std::nullopt : std::optional(gradient.get<int>()),
                       entry.value("is_result", false)});
  }
  unreadable = answer.value("unreadable", unreadable);
  plain_results = answer.value("plain_results", plain_results);
  own_results = answer.value("own_results", own_results);
  unpaired = answer.value("unpaired", unpaired);
  is_from_hooks = answer.contains("is_exact");
  is_exact = answer.value("is_exact", false);
  device = device_named(answer.value("device", "cpu")).value_or(Device::kCpu);
  if (answer.contains("dtype")) dtype_ = dtype_in(answer["dtype"]);
  if (answer.contains("reference_dtype")) reference_dtype_ = dtype_in(answer["reference_dtype"]);
}

Recording::~Recording() {
  try {
    ask({{"ask", "model_close"}});
  } catch (const std::exception&) {
    return;  // A Python that is gone holds nothing.
  }
}

Json Recording::ask(const Json& question) const {
  return without_error(Json::parse(ask_(framework_, dumped(question))));
}

void Recording::note_forms(const Json& answer) {
  int tensor = 0;
  for (const Json& entry : answer.at("tensors")) {
    const HeldForm form = form_in(entry);
    forms_[tensor++] = {form.shape, form.dtype, is_float(form.dtype)};
  }
}

DType Recording::dtype() {
  constexpr size_t kMostRead = 64;
  constexpr int64_t kLargestRead = int64_t{1} << 24;
  if (dtype_) return *dtype_;
  std::map<DType, int> counts;
  const size_t stride = (entries.size() / kMostRead) + 1;
  for (size_t i = 0; i < entries.size(); i += stride) {
    const int64_t size = element_count(shape(entries[i].tensor));
    const bool is_telling = size >= limits::kEnoughElements && size <= kLargestRead;
    const Values values = is_telling ? floats(entries[i].tensor) : Values();
    // Masks and other whole numbers fit any dtype.
    if (values && count_if([](double v) { return is_finite(v) && v != std::trunc(v); }, values) > 0)
      ++counts[narrowest_dtype(values)];
  }
  const auto most = std::ranges::max_element(counts, {}, [](const auto& x) { return x.second; });
  return *(dtype_ = most != counts.end() ? most->first : reference_dtype_);
}

ModelTrace Recording::trace(DType dtype) {
  const Json answer = ask({{"ask", "model_trace"}, {"dtype", dtype_name(dtype)}});
  note_forms(answer);
  return {answer, dtype};
}

Values Recording::read(int tensor) {
  Form& form = forms_.at(tensor);
  if (tensor < 0 && dump_) {
    const NpyArray array = dump_->read(-1 - tensor);
    form.dtype = array.dtype.value_or(DType::kI64);
    return array.values;
  }
  const DType dtype = form.dtype.value_or(DType::kF32);
  if (element_count(form.shape) == 0) return Values(form.shape);
  ask({{"ask", "model_tensor"},
       {"tensor", tensor},
       {"data", cat("/proc/", getpid(), "/fd/", file_.get())}});
  Mapping memory;
  memory.cover(file_.get(), element_count(form.shape) * byte_size(dtype));
  return load_to_keep({memory.data(), dtype, form.shape, dense_strides(form.shape), true});
}

Values Recording::values(int tensor) {
  constexpr int64_t kKeptElements = int64_t{1} << 23;
  const auto known = std::ranges::find(latest_, tensor, &std::pair<int, Values>::first);
  if (known != latest_.end()) {
    latest_.splice(latest_.begin(), latest_, known);
    return known->second;
  }
  Values values = latest_.emplace_front(tensor, read(tensor)).second;
  int64_t total = 0;
  const auto is_too_old = [&](const auto& each) {
    return (total += each.second.size() + 4096) > kKeptElements;
  };
  latest_.erase(std::find_if(latest_.begin(), latest_.end(), is_too_old), latest_.end());
  return values;
}

}  // namespace opcheck
