// A worker: loads implementations, and calls them on tensors in the arena.
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "checker/worker/answer.h"
#include "checker/worker/worker.h"
#include "ops/implementations/cpu/cpu.h"
#include "ops/implementations/cuda/cuda.h"
#include "ops/implementations/plugin/plugins.h"
#include "ops/tensor/memory.h"
#include "specs/spec.h"

namespace opcheck {
namespace {

std::unique_ptr<Implementation> make_implementation(const Message& request, const Naming& naming) {
  if (request["name"] == "cpu") return make_cpu();
  // The tests name a simulation here.
  const cuda::Site site{environment("OPCHECK_CUDA_MODULE", installed("lib/opcheck/cuda.so")),
                        request["place"]};
  if (request["name"] == "cuda") return cuda::make_cuda(site);
  const SharedLibrary library(path_from_text(request["file"]), request["label"],
                              request["defined"]);
  auto kernels = request["name"] == "aot" ? make_aot(library, request["function"])
                                          : make_plugin(library, naming);
  return request["device"] == "cuda" ? cuda::on_gpu(std::move(kernels), site, true)
                                     : std::move(kernels);
}

std::atomic<bool>& has_forked() {
  static std::atomic<bool> flag;
  return flag;
}

// Serves one implementation for as long as it lives.
class Server {
 public:
  std::string answer(const Message& request) {
    if (request.contains("open")) return message_text(open(request["open"]));
    std::string reply =
        calls_.answer(request, [this](const Call& call) { return implementation_->call(call); });
    release_spare_blocks();
    return reply;
  }

  bool stays_awake() const { return stays_awake_; }

 private:
  Message open(const Message& request) {
    stays_awake_ = request.value("stays_awake", false);
    try {
      if (request.contains("spec")) {
        read_program(request);
      } else {
        calls_.open(request);
      }
      if (!implementation_) implementation_ = make_implementation(request, calls_.naming());
      return support_message(implementation_->open(program_.get(), settings_));
    } catch (const Error& error) {
      return {{"error", error.what()}};
    }
  }

  // Cases in a row often differ in their values alone.
  void read_program(const Message& request) {
    Message wanted{request["spec"], request["forward"]};
    if (wanted == opened_) return;
    Case c = parse_spec(request["spec"], "a case").front();
    c.signature.is_forward = request["forward"];
    program_ = std::make_unique<Program>(c.signature);
    settings_ = settings_of(c);
    opened_ = std::move(wanted);
  }

  CallServer calls_{kWorkerArena, &has_forked()};
  std::unique_ptr<Implementation> implementation_;
  Message opened_;
  std::unique_ptr<Program> program_;
  Settings settings_;
  bool stays_awake_ = false;
};

}  // namespace

int serve() {
  // What a kernel prints just before it crashes must not die in a buffer.
  static_cast<void>(std::setvbuf(stdout, nullptr, _IONBF, 0));
  pthread_atfork([] { has_forked() = true; }, nullptr, nullptr);
  Server server;
  Inbox inbox;
  std::array<char, 65536> buffer;
  while (true) {
    if (server.stays_awake()) stay_awake_for(kWorkerSocket);
    // A wait in `recv` would also be woken each time that the checker reads a reply.
    pollfd watched{kWorkerSocket, POLLIN, 0};
    poll(&watched, 1, -1);
    const ssize_t count = recv(kWorkerSocket, buffer.data(), buffer.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count == 0 ? 0 : 2;
    inbox.add(std::string_view(buffer.data(), count));
    while (const Message* request = inbox.take()) {
      if (!send_text(kWorkerSocket, server.answer(*request))) return 0;
    }
  }
}

}  // namespace opcheck
