#include "checker/worker/protocol.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

namespace opcheck {
namespace {

// In the order of Outcome::Status.
constexpr std::array kStatusNames{"done",    "unsupported", "error",     "out_of_bounds",
                                  "crashed", "unavailable", "timed_out", "faulted"};
constexpr std::array kFaultLists{std::pair("faults", &Outcome::faults),
                                 std::pair("suspicions", &Outcome::suspicions)};
constexpr uint32_t kLongestMessage = uint32_t{1} << 27;

}  // namespace

bool send_message(int socket, const Message& message) {
  std::string bytes = "size" + message.dump(-1, ' ', false, Message::error_handler_t::replace);
  const auto size = static_cast<uint32_t>(bytes.size() - 4);
  std::memcpy(bytes.data(), &size, sizeof size);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return true;
}

bool Inbox::receive(int socket) {
  std::array<char, 65536> buffer;
  const ssize_t count = TEMP_FAILURE_RETRY(recv(socket, buffer.data(), buffer.size(), 0));
  if (count > 0) add(std::string_view(buffer.data(), count));
  return count > 0;
}

std::optional<Message> Inbox::take() {
  uint32_t size = 0;
  if (bytes_.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, bytes_.data(), sizeof size);
  if (size > kLongestMessage) throw Error("the worker's reply is garbled");
  if (bytes_.size() - sizeof size < size) return std::nullopt;
  Message message =
      Message::parse(std::string_view(bytes_).substr(sizeof size, size), nullptr, false);
  if (!message.is_object()) throw Error("the worker's reply is garbled");
  bytes_.erase(0, sizeof size + size);
  return std::make_optional(std::move(message));
}

Message tensors_message(const std::vector<TensorView>& tensors, const std::byte* arena) {
  Message list = Message::array();
  for (const TensorView& x : tensors) {
    list.push_back({x.data != nullptr ? Message(x.data - arena) : Message(),
                    dtype_name(x.dtype, x.is_complex), owners_shape(x.shape, x.is_complex),
                    owners_strides(x.strides, x.is_complex)});
  }
  return list;
}

std::vector<TensorView> read_tensors(const Message& message, std::byte* arena) {
  std::vector<TensorView> tensors;
  for (const Message& each : message) {
    const std::string dtype = each[1];
    const bool is_complex = parse_complex_dtype(dtype).has_value();
    tensors.push_back({each[0].is_null() ? nullptr : arena + each[0].get<int64_t>(),
                       parse_real_dtype(dtype).value_or(DType::kF32),
                       held_shape(each[2], is_complex), held_strides(each[3], is_complex), false,
                       is_complex});
  }
  return tensors;
}

Message support_message(const Support& support) {
  return {{"highest_order", support.highest_order},
          {"reason", support.reason},
          {"is_unavailable", support.is_unavailable}};
}

Message outcome_message(const Outcome& outcome) {
  Message message{{"status", kStatusNames.at(static_cast<size_t>(outcome.status))},
                  {"message", outcome.message}};
  for (const auto& [key, list] : kFaultLists) {
    for (const DeviceFault& fault : outcome.*list)
      message[key].push_back(Message::array({fault.cause, fault.text}));
  }
  return message;
}

std::vector<std::string> words_in(const Message& list) {
  std::vector<std::string> words;
  for (const Message& word : list) words.push_back(word.is_string() ? word.get<std::string>() : "");
  return words;
}

std::vector<std::string> words_in(const Message& message, const char* key) {
  return words_in(message.value(key, Message()));
}

Outcome read_outcome(const Message& message) {
  const auto text = [&](const char* key) {
    if (!message.contains(key) || !message[key].is_string())
      throw Error("the worker's reply is garbled");
    return message[key].get<std::string>();
  };
  const auto* found = std::ranges::find(kStatusNames, text("status"));
  if (found == kStatusNames.end()) throw Error("the worker's reply is garbled");
  Outcome outcome{static_cast<Outcome::Status>(found - kStatusNames.begin()), text("message")};
  for (const auto& [key, list] : kFaultLists) {
    for (const Message& each : message.value(key, Message())) {
      const std::vector<std::string> pair = words_in(each);
      if (pair.size() == 2) (outcome.*list).push_back({pair[0], pair[1]});
    }
  }
  return outcome;
}

}  // namespace opcheck
