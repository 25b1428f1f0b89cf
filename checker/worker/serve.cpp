// A worker: loads implementations, and calls them on tensors in the arena.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "checker/worker/answer.h"
#include "checker/worker/emulated_build.h"
#include "checker/worker/worker.h"
#include "ops/implementations/cpu/cpu.h"
#include "ops/implementations/cuda/cuda.h"
#include "ops/implementations/cuda/emulation.h"
#include "ops/implementations/cuda/mirror.h"
#include "ops/implementations/plugin/plugins.h"
#include "ops/tensor/memory.h"
#include "specs/spec.h"

namespace opcheck {
namespace {

std::unique_ptr<Implementation> make_implementation(const Message& request, const Naming& naming) {
  if (request["name"] == "cpu") return make_cpu();
  const cuda::Site site = cuda::Site::in(installed("lib/opcheck"), request["place"]);
  const bool is_emulated = request["device"] == "emulated";
  if (request["name"] == "cuda") return cuda::make_cuda(site, is_emulated);
  // The emulator is loaded first, so that the kernels take it for the CUDA runtime.
  std::unique_ptr<cuda::Runner> runner;
  if (is_emulated) runner = std::make_unique<cuda::Emulation>(site);
  if (request["device"] == "cuda") runner = std::make_unique<cuda::Mirror>(site, true);
  load_stand_ins(path_from_text(request["stand_ins"]));
  const SharedLibrary library(path_from_text(request["file"]), request["label"],
                              request["defined"]);
  auto kernels = request["name"] == "aot" ? make_aot(library, request["function"])
                                          : make_plugin(library, naming);
  return runner ? cuda::on_device(std::move(kernels), std::move(runner)) : std::move(kernels);
}

std::atomic<bool>& has_forked() {
  static std::atomic<bool> flag;
  return flag;
}

// Serves one implementation for as long as it lives.
class Server {
 public:
  Message answer(const Message& request) {
    if (request.contains("open")) return open(request["open"]);
    Message reply =
        calls_.answer(request, [this](const Call& call) { return implementation_->call(call); });
    release_spare_blocks();
    return reply;
  }

 private:
  Message open(const Message& request) {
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

  void read_program(const Message& request) {
    Case c = parse_spec(request["spec"], "a case").front();
    c.signature.is_forward = request["forward"];
    program_ = std::make_unique<Program>(c.signature);
    settings_ = settings_of(c);
  }

  CallServer calls_{kWorkerArena, &has_forked()};
  std::unique_ptr<Implementation> implementation_;
  std::unique_ptr<Program> program_;
  Settings settings_;
};

}  // namespace

int serve() {
  // What a kernel prints just before it crashes must not die in a buffer.
  static_cast<void>(std::setvbuf(stdout, nullptr, _IONBF, 0));
  pthread_atfork([] { has_forked() = true; }, nullptr, nullptr);
  Server server;
  Inbox inbox;
  while (inbox.receive(kWorkerSocket)) {
    while (const std::optional<Message> request = inbox.take()) {
      if (!send_message(kWorkerSocket, server.answer(*request))) return 0;
    }
  }
  return 0;
}

}  // namespace opcheck
