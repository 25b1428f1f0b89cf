#include "cpp/last_words.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "ops/support/text.h"

namespace opcheck {
namespace {

std::atomic<const std::string*>& words_to_say() {
  static std::atomic<const std::string*> text;
  return text;
}

void say_and_end(int number) {
  const std::string* text = words_to_say();
  if (text != nullptr && write(STDERR_FILENO, text->data(), text->size()) < 0) errno = 0;
  static_cast<void>(std::signal(number, SIG_DFL));
  static_cast<void>(std::raise(number));
}

}  // namespace

LastWords::LastWords(const std::string& place, const Call& call, const Naming& naming) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TensorView& x = call.inputs[i];
    parts.push_back(
        cat(naming.inputs[i], " ",
            x.data == nullptr ? "absent" : cat(dtype_name(x.dtype), " ", shape_text(x.shape))));
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (call.outputs[i].data == nullptr) parts.push_back(naming.outputs[i] + " not wanted");
  }
  for (const auto& each : naming.attributes) parts.push_back(cat(each.name, " = ", each.text));
  text_ =
      cat(place, ": the kernel crashed at order ", call.order, ", with ", join(parts, "; "), "\n");
  // Of several checks on several threads, one gets to speak.
  if (const std::string* none = nullptr; !words_to_say().compare_exchange_strong(none, &text_))
    return;
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
    struct sigaction before{};
    sigaction(number, nullptr, &before);
    if (before.sa_handler != SIG_DFL) continue;
    static_cast<void>(std::signal(signals_.emplace_back(number), &say_and_end));
  }
}

LastWords::~LastWords() {
  for (const int number : signals_) {
    // The kernel may have brought a handler of its own.
    struct sigaction now{};
    sigaction(number, nullptr, &now);
    if (now.sa_handler == &say_and_end) static_cast<void>(std::signal(number, SIG_DFL));
  }
  const std::string* ours = &text_;
  words_to_say().compare_exchange_strong(ours, nullptr);
}

}  // namespace opcheck
