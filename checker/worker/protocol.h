// What the checker and a worker say to each other: JSON objects, each after its length as four
// little-endian bytes. A worker gets the socket as descriptor 3 and the arena as descriptor 4.
//
//   {"open": {...}}  ->  the fields of Support, or {"error": "..."} if it cannot load
//   {"call": order, "naming": {...}, "places": {...}}  ->  {"status": "done", "message": "..."}
//
// The places are {"arena": bytes, "used": bytes, "inputs": [...], "outputs": [...], "saved": [...],
// "between": [...], "dims": [...]}. Only a plain function gets a naming (see opening.h), and its
// dimensions have the sizes in "dims", in the order of their names. A call that lacks either has
// that of the last.
//
// A "fence" (see mapping.h), with a "patience" in seconds, asks for the call of guards.h. Its reply
// may add "overread": [tensor, place].
//
// A reply has "spoilt": true if the call forked, or changed how its process rounds. That worker
// serves no further case. A "file" is in the form of path_text.
//
// A Python worker's call of order 0 runs as the user would make it, unless it has "no_grad": true,
// or lists in "trained" the slots that require gradients. Replies may list the parameters that went
// "unchecked", and the results that are "attached" to autodiff though the reference's are not.
//
// A Python worker that reports an error adds the "dtypes" of its results, and "deliberate": true if
// the kernel's own code raised it. After a call that met a forward-mode rule it adds "has_jvp":
// true. It also answers the questions of specs/references.h.
//
// A tensor is [offset or null, dtype, shape, strides]. Tensor data never passes through the socket,
// and a worker is never told the reference.
#pragma once

#include <nlohmann/json.hpp>

#include "ops/implementations/implementation.h"

namespace opcheck {

using Message = nlohmann::json;

constexpr int kWorkerSocket = 3;
constexpr int kWorkerArena = 4;

std::string message_text(const Message& message);

// False if the other side is gone.
bool send_text(int socket, const std::string& text);

// The messages that arrive on one socket.
class Inbox {
 public:
  void add(std::string_view bytes) { bytes_ += bytes; }
  void drop_rest() { bytes_.clear(); }
  // The next whole message, which lasts until the next `take`; or null. Throws Error on nonsense.
  const Message* take();

 private:
  std::string bytes_;
  Message long_one_;
  // Most calls and replies are the same few words, and parsing them takes longer than the call.
  std::map<std::string, Message, std::less<>> short_ones_;
};

// A call is written as text, since building its tree would take longer than a small case's maths.
std::string tensors_text(const std::vector<TensorView>& tensors, const std::byte* arena);
std::vector<TensorView> read_tensors(const Message& message, std::byte* arena);

Message support_message(const Support& support);

// The reply to a call. `more` is null, or an object with further fields.
std::string outcome_text(const Outcome& outcome, Message more = {});
// Throws Error on nonsense.
Outcome read_outcome(const Message& message);

}  // namespace opcheck
