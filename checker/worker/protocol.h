// What the checker and a worker say to each other: JSON objects, each after its length as four
// little-endian bytes. A worker gets the socket as descriptor 3 and the arena as descriptor 4.
//
//   {"open": {...}}  ->  the fields of Support, or {"error": "..."} if it cannot load
//   {"call": order, ...}  ->  {"status": "done", "message": "..."}
//
// A call has "arena" and "used" in bytes, and the tensors "inputs", "outputs", "saved" and
// "between". A plain function also gets a "naming" (see opening.h).
//
// A "guard_page" (see mapping.h), with a "patience" in seconds, asks for the call of guards.h. Its
// reply may add "overread": [tensor, place].
//
// On a device, a call says whether it is on the "default_stream". On the emulator it has the
// tensors' "names" and the settings of the "emulation", and its reply may list "faults" and
// "suspicions", each as [cause, text]. There a Python worker is told which "configuration" its
// autotuners are to take, and replies how many "configurations" they have and which were "chosen".
//
// A reply has "contaminated": true if the call forked, or changed how its process rounds. That
// worker serves no further case. A "file" is in the form of path_text.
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

// False if the other side is gone.
bool send_message(int socket, const Message& message);

// The messages that arrive on one socket.
class Inbox {
 public:
  void add(std::string_view bytes) { bytes_ += bytes; }
  // Adds what the socket has, and waits if that is nothing. False if the other side is gone.
  bool receive(int socket);
  // The next message, once it is whole. Throws Error on nonsense.
  std::optional<Message> take();

 private:
  std::string bytes_;
};

Message tensors_message(const std::vector<TensorView>& tensors, const std::byte* arena);
std::vector<TensorView> read_tensors(const Message& message, std::byte* arena);

// Whatever is no text gives an empty one.
std::vector<std::string> words_in(const Message& list);
std::vector<std::string> words_in(const Message& message, const char* key);

Message support_message(const Support& support);

Message outcome_message(const Outcome& outcome);
// Throws Error on nonsense.
Outcome read_outcome(const Message& message);

}  // namespace opcheck
