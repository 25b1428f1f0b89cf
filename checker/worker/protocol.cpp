#include "checker/worker/protocol.h"

#include <sys/socket.h>

#include <cstring>

#include "ops/support/text.h"

namespace opcheck {
namespace {

// In the order of Outcome::Status. A worker cannot report its own timeout.
constexpr std::array kStatusNames{"done",          "unsupported", "error",
                                  "out_of_bounds", "crashed",     "unavailable"};
constexpr uint32_t kLongestMessage = uint32_t{1} << 27;

}  // namespace

std::string message_text(const Message& message) {
  return message.dump(-1, ' ', false, Message::error_handler_t::replace);
}

bool send_text(int socket, const std::string& text) {
  std::string bytes = "size" + text;
  const auto size = static_cast<uint32_t>(bytes.size() - 4);
  std::memcpy(bytes.data(), &size, sizeof size);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return true;
}

const Message* Inbox::take() {
  constexpr size_t kShort = 64;
  constexpr size_t kMostKept = 32;
  uint32_t size = 0;
  if (bytes_.size() < sizeof size) return nullptr;
  std::memcpy(&size, bytes_.data(), sizeof size);
  if (size > kLongestMessage) throw Error("the worker's reply is garbled");
  if (bytes_.size() - sizeof size < size) return nullptr;
  const std::string_view text = std::string_view(bytes_).substr(sizeof size, size);
  if (short_ones_.size() > kMostKept) short_ones_.clear();
  const auto known = short_ones_.find(text);
  const Message* message = known != short_ones_.end() ? &known->second : nullptr;
  if (message == nullptr) {
    Message& place = size <= kShort ? short_ones_[std::string(text)] : long_one_;
    message = &(place = Message::parse(text, nullptr, false));
  }
  if (!message->is_object()) throw Error("the worker's reply is garbled");
  bytes_.erase(0, sizeof size + size);
  return message;
}

std::string tensors_text(const std::vector<TensorView>& tensors, const std::byte* arena) {
  std::string text;
  const auto list = [&](const auto& items, const auto& write_item) {
    text += '[';
    for (const auto& item : items) {
      if (text.back() != '[') text += ',';
      write_item(item);
    }
    text += ']';
  };
  const auto number = [&](int64_t n) { text += std::to_string(n); };
  list(tensors, [&](const TensorView& x) {
    text.append("[").append(x.data != nullptr ? std::to_string(x.data - arena) : "null");
    text.append(",\"").append(dtype_name(x.dtype)).append("\",");
    list(x.shape, number);
    text += ',';
    list(x.strides, number);
    text += ']';
  });
  return text;
}

std::vector<TensorView> read_tensors(const Message& message, std::byte* arena) {
  std::vector<TensorView> tensors;
  for (const Message& each : message) {
    tensors.push_back({each[0].is_null() ? nullptr : arena + each[0].get<int64_t>(),
                       parse_dtype(each[1].get<std::string>()).value_or(DType::kF32), each[2],
                       each[3]});
  }
  return tensors;
}

Message support_message(const Support& support) {
  return {{"highest_order", support.highest_order},
          {"reason", support.reason},
          {"is_unavailable", support.is_unavailable}};
}

std::string outcome_text(const Outcome& outcome, Message more) {
  const char* status = kStatusNames.at(static_cast<size_t>(outcome.status));
  if (more.is_null() && outcome.message.empty())
    return cat(R"({"message":"","status":")", status, "\"}");
  more["status"] = status;
  more["message"] = outcome.message;
  return message_text(more);
}

Outcome read_outcome(const Message& message) {
  const auto text = [&](const char* key) {
    if (!message.contains(key) || !message[key].is_string())
      throw Error("the worker's reply is garbled");
    return message[key].get<std::string>();
  };
  const auto* found = std::ranges::find(kStatusNames, text("status"));
  if (found == kStatusNames.end()) throw Error("the worker's reply is garbled");
  return {static_cast<Outcome::Status>(found - kStatusNames.begin()), text("message")};
}

}  // namespace opcheck
