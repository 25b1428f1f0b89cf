#include "checker/worker/harness.h"

#include <chrono>

#include "checker/worker/python.h"
#include "ops/support/text.h"
#include "ops/tensor/memory.h"

namespace opcheck {
namespace {

constexpr size_t kWorkersKept = 6;
constexpr double kLoadingSeconds = 120;  // importing a framework is no kernel call
constexpr double kTracingSeconds = 1800;

Descriptor arena_file() {
  std::optional<Descriptor> given = callers("OPCHECK_CALLER_ARENA");
  return given ? std::move(*given) : anonymous_file();
}

// A saved buffer may hold anything, such as a packed mask, so its bits are kept as small integers.
template <class Tensor>
Tensor as_bits(Tensor tensor) {
  const int64_t width = byte_size(tensor.dtype);
  if (is_packed(tensor.dtype))
    tensor.shape = {bytes_for(tensor.dtype, element_count(tensor.shape))};
  if (width == 8) tensor.shape.push_back(2);
  tensor.dtype = width >= 4 ? DType::kI32 : (width == 2 ? DType::kI16 : DType::kU8);
  if constexpr (std::is_same_v<Tensor, TensorView>) tensor.strides = dense_strides(tensor.shape);
  return tensor;
}

// Whether two elements may share an address, as in an expanded tensor.
bool may_overlap(const Strided& layout) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t i = 0; i < layout.shape.size(); ++i) {
    if (layout.shape[i] > 1) axes.emplace_back(layout.strides[i], layout.shape[i]);
  }
  std::ranges::sort(axes);
  int64_t span = 1;
  for (const auto& [stride, size] : axes) {
    if (stride < span) return true;
    span += stride * (size - 1);
  }
  return false;
}

// Whether the elements that share an address are equal.
bool can_hold(const Strided& layout, const Values& values) {
  std::vector<double> memory(span_of(layout.shape, layout.strides));
  const TensorView view{reinterpret_cast<std::byte*>(memory.data()), DType::kF64, layout.shape,
                        layout.strides};
  store(values, view);
  return count_if([](double a, double b) { return a != b && a == a; }, values,
                  load<double>(view)) == 0;
}

void add_draws(const Draws& draws, Message& message) {
  constexpr std::array kKinds{"own", "shared", "start", "next"};
  message["draws"] = {{"kind", kKinds.at(static_cast<size_t>(draws.kind))}, {"seed", draws.seed}};
  if (!message.contains("naming")) return;
  for (Message& attribute : message["naming"]["attrs"]) {
    if (attribute[0] == "seed")
      attribute = {"seed", cat(draws.seed),
                   std::bit_cast<uint64_t>(static_cast<double>(draws.seed))};
  }
}

}  // namespace

Harness::Harness(double timeout, int place)
    : timeout_(timeout), place_(place), arena_(arena_file()) {}

Harness::~Harness() = default;

Support Harness::open(const Case& c, const Program& program, const Target& target) {
  if (std::exchange(contaminated_, false)) restart();
  case_ = &c;
  program_ = &program;
  target_ = &target;
  connected_ = false;
  quickest_seconds_ = kInfinity;
  slowest_seconds_ = 0;
  met_own_jvp_ = false;
  if (!target.missing.empty()) return support_ = {-1, target.missing};
  try {
    support_ = connect();
  } catch (const CannotStart& error) {
    if (target.name.kind != ImplementationName::Kind::kFramework) throw;
    return support_ = {-1, cat(error.what(), " Set OPCHECK_PYTHON to the Python that has ",
                               target.name.name, ".")};
  }
  const DerivativeOrder& tensors = program.at_order(
      std::clamp(support_.highest_order, 0, c.order.value_or(program.highest_order())));
  std::vector<Slot> slots = tensors.inputs;
  for (const auto* more : {&tensors.outputs, &program.at_order(0).outputs,
                           &program.at_order(0).inputs, &c.contract.saved})
    slots.insert(slots.end(), more->begin(), more->end());
  const int64_t huge = (contains(c.layouts, Layout::kHugeStride) ? 1 : 0) +
                       std::ranges::count_if(slots, [&](const Slot& slot) {
                         return layout_of(slot, {}) == Layout::kHugeStride;
                       });
  for (const Slot& slot : tensors.inputs) {
    const auto found = c.sources.find(slot.name);
    if (found == c.sources.end()) continue;
    // Room for its own strides, as one long row.
    if (const std::optional<Strided>& own = found->second.strided; own && own->shape == slot.shape)
      slots.push_back({.shape = {span_of(own->shape, own->strides)}, .dtype = slot.dtype});
  }
  if (support_.highest_order >= 0) arena_.reserve(slots, target.device == Device::kCpu ? huge : 0);
  return support_;
}

bool Harness::bring_forward(const Target& target) {
  const std::string key =
      cat(target.name.name, "\n", target.name.file.native(), "\n", target.name.function, "\n",
          target.library.native(), "\n", static_cast<int>(target.device));
  const auto known = std::ranges::find(workers_, key, &Served::key);
  if (known != workers_.end()) {
    std::rotate(known, known + 1, workers_.end());
    return false;
  }
  if (workers_.size() == kWorkersKept) workers_.erase(workers_.begin());
  workers_.push_back({key, start_worker(target.name, arena_.descriptor(), target.library)});
  return true;
}

Support Harness::connect() {
  const bool is_new = bring_forward(*target_);
  Worker& worker = *workers_.back().worker;
  Message reply;
  try {
    reply = worker.ask(opening(*case_, *program_, *target_, place_),
                       std::max(timeout_, kLoadingSeconds));
  } catch (const WorkerLost& lost) {
    const std::string printed = worker.take_output();
    workers_.pop_back();
    // A worker that died between cases says nothing about this one.
    if (!is_new) return connect();
    throw Error(cat("cannot load ", target_->name.text, ": ", lost.what(), ".\n", printed));
  }
  if (reply["error"].is_string()) throw Error(reply["error"].get<std::string>());
  if (!reply["highest_order"].is_number_integer() || !reply["reason"].is_string())
    throw Error("the worker's reply is garbled.");
  connected_ = true;
  worker.take_output();
  return {.highest_order = reply["highest_order"],
          .reason = reply["reason"],
          .fixed_attributes = words_in(reply, "fixed_attributes"),
          .fixed_inputs = words_in(reply, "fixed_inputs"),
          .sees_strides = reply.value("sees_strides", false),
          .has_training_mode = reply.value("has_training_mode", false),
          .has_no_grad_mode = reply.value("has_no_grad_mode", false),
          .is_trained = reply.value("is_trained", false),
          .baked_inputs = words_in(reply, "baked_inputs"),
          .replaced_inputs = words_in(reply, "replaced_inputs"),
          .differences = words_in(reply, "differences"),
          .was_loaded_wrongly = reply.value("was_loaded_wrongly", false),
          .has_layers = reply.value("has_layers", false),
          .is_unavailable = reply.value("is_unavailable", false),
          .has_guards = reply.value("has_guards", true),
          .unguarded = reply.value("unguarded", "")};
}

std::string Harness::ask(const std::string& question) {
  if (!connected_) support_ = connect();
  try {
    return workers_.back()
        .worker->ask(Message::parse(question), std::max(timeout_, kTracingSeconds))
        .dump();
  } catch (const WorkerLost&) {
    restart();
    throw;
  }
}

void Harness::restart() {
  if (connected_) workers_.pop_back();
  connected_ = false;
}

Layout Harness::layout_of(const Slot& slot, const CallPlan& plan) const {
  if (plan.layouts.contains(slot.name)) return plan.layouts.at(slot.name);
  return case_->sources.contains(slot.name) ? case_->sources.at(slot.name).layout : Layout::kDense;
}

// Null unless the input has strides of its own, and they can hold these values.
const Strided* Harness::strides_of(const Slot& slot, const Values& values,
                                   const CallPlan& plan) const {
  const auto found = case_->sources.find(slot.name);
  if (found == case_->sources.end() || plan.layouts.contains(slot.name) || is_packed(slot.dtype))
    return nullptr;
  const Source& source = found->second;
  if (!source.strided || source.strided->shape != slot.shape || source.layout != Layout::kDense)
    return nullptr;
  return !may_overlap(*source.strided) || can_hold(*source.strided, values) ? &*source.strided
                                                                            : nullptr;
}

bool Harness::adds_to(const Slot& result, int order) const {
  return target_->name.fills_buffers() && case_->contract.adds_to(result, order) &&
         (order == 0 || !program_->signature().is_forward);
}

// What order 0 writes and the others are given.
std::vector<Slot> Harness::saved_slots() const {
  std::vector<Slot> slots = program_->at_order(0).outputs;
  const std::vector<Slot>& buffers = case_->contract.saved;
  if (target_->name.fills_buffers()) slots.insert(slots.end(), buffers.begin(), buffers.end());
  return slots;
}

// Python makes its forward pass anew in each call, so it has to make the other one too.
std::vector<TensorView> Harness::lay_out_between(const CallPlan& plan) {
  std::vector<TensorView> views;
  if (plan.between.empty() || target_->name.kind != ImplementationName::Kind::kFramework)
    return views;
  for (const Slot& slot : program_->at_order(0).inputs) {
    views.push_back(slot.present()
                        ? arena_.add_input(slot, Layout::kDense, plan.between[views.size()], true)
                        : TensorView{});
  }
  return views;
}

Call Harness::lay_out(int order, const std::vector<Values>& inputs,
                      const std::vector<Values>& saved, const CallPlan& plan) {
  const auto layout = [&](const Slot& slot) { return layout_of(slot, plan); };
  const auto absent = [](const Slot& slot) {
    return TensorView{nullptr, slot.dtype,     slot.shape, dense_strides(slot.shape),
                      false,   slot.is_complex};
  };
  const DerivativeOrder& tensors = program_->at_order(order);
  arena_.begin(plan.poison);
  Call call{.order = order};
  for (size_t i = 0; i < tensors.inputs.size(); ++i) {
    const Slot& slot = tensors.inputs[i];
    const bool in_place =
        std::ranges::count(tensors.outputs, static_cast<int>(i), &Slot::in_place) > 0;
    const char* group = i < program_->at_order(0).inputs.size() ? "inputs" : "cotangents";
    const bool may_change = in_place || case_->contract.may_overwrite(slot, group);
    call.inputs.push_back(slot.present()
                              ? arena_.add_input(slot, layout(slot), inputs[i], may_change,
                                                 strides_of(slot, inputs[i], plan))
                              : absent(slot));
  }
  const std::vector<Slot> kept = saved_slots();
  for (size_t i = 0; order > 0 && i < saved.size(); ++i) {
    const Slot& slot = kept[i];
    // Python makes its forward pass anew, and returns its results here if they are random.
    const bool may_change =
        case_->contract.may_overwrite(slot, "") ||
        (plan.draws.kind != Draws::Kind::kOwn && !target_->name.fills_buffers());
    if (i < program_->at_order(0).outputs.size()) {
      call.saved.push_back(arena_.add_input(slot, layout(slot), saved[i], may_change));
    } else {
      call.saved.emplace_back(absent(slot)).data =
          arena_.add_input(as_bits(slot), Layout::kDense, saved[i], may_change).data;
    }
  }
  for (const Slot& slot : tensors.outputs) {
    if (!slot.present() || plan.unwanted.contains(slot.name)) {
      call.outputs.push_back(absent(slot));
    } else if (adds_to(slot, order)) {
      const Values start = plan.starts.contains(slot.name) ? plan.starts.at(slot.name)
                                                           : Values::constant(slot.shape, 0);
      call.outputs.push_back(arena_.add_input(slot, layout(slot), start, true));
    } else {
      call.outputs.push_back(slot.in_place >= 0 ? call.inputs[slot.in_place]
                                                : arena_.add_output(slot, layout(slot)));
    }
  }
  for (size_t i = tensors.outputs.size(); order == 0 && i < kept.size(); ++i)
    call.outputs.push_back(arena_.add_output(kept[i], Layout::kDense));
  return call;
}

// The emulator stops a little before the worker would be stopped, so that it can say where it was.
void Harness::add_emulation(const Call& call, const CallPlan& plan, Message& message) const {
  message["emulation"] = {{"garbage", plan.emulation.garbage},
                          {"is_reversed", plan.emulation.is_reversed},
                          {"seconds", 0.8 * timeout_}};
  const DerivativeOrder& tensors = program_->at_order(call.order);
  const std::vector<Slot> saved = saved_slots();
  message["names"] = Message::array();
  for (const auto* slots : {&tensors.inputs, call.order == 0 ? &saved : &tensors.outputs, &saved}) {
    for (const Slot& slot : *slots) message["names"].push_back(slot.name);
  }
}

Message Harness::question(const Call& call, const CallPlan& plan) {
  Message message;
  message["call"] = call.order;
  message["inputs"] = tensors_message(call.inputs, arena_.data());
  message["outputs"] = tensors_message(call.outputs, arena_.data());
  message["saved"] = tensors_message(call.saved, arena_.data());
  message["between"] = tensors_message(lay_out_between(plan), arena_.data());
  message["arena"] = arena_.size();
  message["used"] = arena_.used();
  if (target_->is_plain_function())
    message["naming"] = naming(*case_, *program_, call.order, saved_slots());
  if (plan.draws.kind != Draws::Kind::kOwn) add_draws(plan.draws, message);
  if (target_->device != Device::kCpu && target_->name.fills_buffers())
    message["default_stream"] = plan.uses_default_stream || case_->stream == Stream::kDefault;
  if (target_->device == Device::kEmulated) add_emulation(call, plan, message);
  message["configuration"] = plan.configuration;
  message["reads_past"] = case_->contract.reads_past;
  if (plan.grad_mode == GradMode::kNoGrad) message["no_grad"] = true;
  if (plan.grad_mode == GradMode::kTraining) message["trained"] = plan.trained;
  if (plan.guard_page == GuardPage::kNone) return message;
  message["guard_page"] = plan.guard_page;
  // A kernel may also hang on tensors that are less aligned than it expects.
  message["patience"] = std::min(timeout_, 2 + (std::ceil(30 * slowest_seconds_) / 10));
  return message;
}

Observation Harness::call(int order, const std::vector<Values>& inputs,
                          const std::vector<Values>& saved, const CallPlan& plan) {
  const auto is_huge = [&](const Slot& slot) {
    return layout_of(slot, plan) == Layout::kHugeStride;
  };
  const DerivativeOrder& tensors = program_->at_order(order);
  // A GPU gets a copy of the whole arena, gaps included.
  if (target_->device != Device::kCpu && (std::ranges::any_of(tensors.inputs, is_huge) ||
                                          std::ranges::any_of(tensors.outputs, is_huge)))
    return {{Outcome::Status::kUnsupported, "this layout can be tried on the CPU only"}};
  if (!plan.between.empty() && target_->name.fills_buffers()) {
    call(0, inputs, {});
    call(0, plan.between, {});
  }
  if (!connected_) connect();
  const Call call = lay_out(order, inputs, saved, plan);
  const int64_t usual = arena_.used();
  const Message asked = question(call, plan);
  const bool may_hang = plan.guard_page == GuardPage::kExact && target_->name.name != "caller";
  Worker& worker = *workers_.back().worker;
  Observation seen;
  release_spare_blocks();
  const auto start = std::chrono::steady_clock::now();
  try {
    const Message reply = worker.ask(asked, may_hang ? asked["patience"].get<double>() : timeout_);
    seen.outcome = read_outcome(reply);
    seen.is_deliberate = reply.contains("deliberate");
    met_own_jvp_ = met_own_jvp_ || reply.value("has_jvp", Message()) == true;
    contaminated_ = contaminated_ || reply.contains("contaminated");
    if (const Message read = reply.value("overread", Message());
        read.is_array() && read.size() == 2 && read[0].is_string() && read[1].is_string())
      seen.overread = {"out_of_bounds", read[0], "the kernel read " + read[1].get<std::string>()};
    seen.has_forward_results = reply.value("has_forward_results", Message()) == true;
    seen.result_dtypes = words_in(reply, "dtypes");
    seen.unchecked = words_in(reply, "unchecked");
    seen.attached = words_in(reply, "attached");
    seen.chosen = words_in(reply, "chosen");
    if (const Message count = reply.value("configurations", Message()); count.is_number_integer())
      seen.configurations = count;
  } catch (const WorkerLost& lost) {
    seen.outcome = {lost.status, lost.what()};
  } catch (const Error& error) {
    seen.outcome = {Outcome::Status::kCrashed, error.what()};
  }
  if (seen.done() && (plan.guard_page == GuardPage::kNone || seen.overread)) {
    for (const TensorView& output : call.outputs) {
      const bool is_buffer = seen.outputs.size() >= tensors.outputs.size();
      seen.outputs.push_back(load_to_keep(is_buffer ? as_bits(output) : output));
    }
    if (order == 0) seen.saved = seen.outputs;
    if (seen.has_forward_results) seen.saved = collect(call.saved, load_to_keep);
    seen.outputs.resize(tensors.outputs.size());
    seen.faults = arena_.inspect();
    arena_.release_after(usual);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    quickest_seconds_ = std::min(quickest_seconds_, taken.count());
    slowest_seconds_ = std::max(slowest_seconds_, taken.count());
  }
  seen.printed = worker.take_output();
  // Whatever it broke may lie in its own memory too. A CUDA error can outlast the call.
  const bool is_sound =
      seen.done() || seen.outcome.status == Outcome::Status::kUnsupported ||
      seen.outcome.status == Outcome::Status::kFaulted ||
      (seen.outcome.status == Outcome::Status::kError && target_->device != Device::kCuda);
  if (!is_sound || std::ranges::count(seen.faults, "out_of_bounds", &MemoryFault::cause) > 0)
    restart();
  return seen;
}

}  // namespace opcheck
