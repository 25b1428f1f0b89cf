#include "checker/worker/guards.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>

#include "ops/support/text.h"

namespace opcheck {
namespace {

// The bytes from a tensor's first element to past its last.
struct Extent {
  std::string name;
  const TensorView* view;
  std::byte* begin;
  std::byte* end;
  int64_t readable = 0;  // bytes after the end

  std::string place_of(const std::byte* address) const {
    const bool is_before = address < begin;
    const int64_t count =
        1 + ((is_before ? begin - 1 - address : address - end) / byte_size(view->dtype));
    return cat(count, count == 1 ? " element " : " elements ",
               is_before ? "before the start" : "past the end", " of ", name);
  }
};

// By address. A result in place is there once, under its input's name.
std::vector<Extent> extents_of(const Call& call, const Naming& naming) {
  std::map<std::byte*, Extent> found;
  const auto add = [&](const std::vector<TensorView>& views, const auto& names, int64_t readable) {
    for (size_t i = 0; i < views.size(); ++i) {
      const TensorView& view = views[i];
      if (view.data == nullptr) continue;
      const int64_t bytes = bytes_for(view.dtype, span_of(view.shape, view.strides));
      found.emplace(view.data, Extent{names.at(i), &view, view.data, view.data + bytes, readable});
    }
  };
  add(call.inputs, naming.inputs, naming.reads_past);
  add(call.saved, naming.saved, naming.reads_past);
  add(call.outputs, naming.outputs, 0);
  return collect(found, [](const auto& entry) { return entry.second; });
}

template <class Function>
Function* sanitizers(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

class PoisonedGaps {
 public:
  PoisonedGaps(const Call& call, const Naming& naming)
      : call_(call), extents_(extents_of(call, naming)) {
    for_each_gap(forbid_access);
    latest() = this;
    sanitizers<void(void (*)(const char*))>("__asan_set_error_report_callback")(&name_the_tensor);
  }
  PoisonedGaps(const PoisonedGaps&) = delete;
  PoisonedGaps& operator=(const PoisonedGaps&) = delete;
  ~PoisonedGaps() {
    const PoisonedGaps* self = this;
    latest().compare_exchange_strong(self, nullptr);
    for_each_gap(allow_access);
  }

 private:
  static std::atomic<const PoisonedGaps*>& latest() {
    static std::atomic<const PoisonedGaps*> gaps;
    return gaps;
  }

  void for_each_gap(void (*mark)(const void*, size_t)) const {
    const std::byte* from = call_.arena.data();
    for (const Extent& extent : extents_) {
      if (from < extent.begin) mark(from, extent.begin - from);
      from = extent.end + extent.readable;
    }
    if (const std::byte* end = call_.arena.data() + call_.used; from < end) mark(from, end - from);
  }

  static void name_the_tensor(const char* /*report*/) {
    const PoisonedGaps* gaps = latest();
    if (gaps == nullptr || gaps->extents_.empty()) return;
    const auto* address =
        static_cast<std::byte*>(sanitizers<void*()>("__asan_get_report_address")());
    const std::byte* arena = gaps->call_.arena.data();
    if (address < arena || address >= arena + gaps->call_.used) return;
    const Extent& nearest = std::ranges::min(gaps->extents_, {}, [address](const Extent& each) {
      return std::max(each.begin - address, address - each.end);
    });
    const std::string line = cat("opcheck: this is ", nearest.place_of(address), " ",
                                 shape_text(nearest.view->shape), "\n");
    static_cast<void>(std::fputs(line.c_str(), stderr));
  }

  const Call& call_;
  std::vector<Extent> extents_;
};

std::shared_ptr<std::byte> map_pages(size_t bytes, int protection, int sharing) {
  void* address = mmap(nullptr, bytes, protection, sharing | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<std::byte*>(address), [bytes](std::byte* first) { munmap(first, bytes); }};
}

// What became of a call against guard pages. It lies in memory that a forked process shares.
struct GuardPageRecord {
  std::atomic<int> tensor = -1;
  int64_t bytes_past = 0;
  bool is_done = false;
};

// The handler opens a guard page that was touched, so the kernel goes on, on whichever thread it
// is.
class GuardPages {
 public:
  GuardPages(const Call& call, const std::vector<Extent>& extents, int64_t alignment,
             GuardPageRecord& record)
      : call_(call), extents_(extents), record_(record) {
    for (const Extent& extent : extents) {
      const int64_t bytes = extent.end - extent.begin;
      const int64_t open =
          (((bytes + extent.readable + kAlignment) / kGuardPageBytes) + 1) * kGuardPageBytes;
      std::shared_ptr<std::byte> pages = map_pages(open + kGuardPageBytes, PROT_NONE, MAP_PRIVATE);
      if (mprotect(pages.get(), open, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
      std::byte* guard_page = pages.get() + open;
      std::byte* data = guard_page - bytes - extent.readable - slack(extent, alignment);
      std::memcpy(data, extent.begin, bytes);
      copies_.push_back({std::move(pages), data, guard_page});
    }
  }

  // The bytes between its end and the next page, if it is to stay as aligned as it is.
  static int64_t slack(const Extent& extent, int64_t alignment) {
    return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(extent.end + extent.readable) %
                                alignment);
  }

  // The results are copied back only if a guard page was touched.
  Outcome call(const CallFunction& kernel) {
    Call moved = call_;
    for (auto* views : {&moved.inputs, &moved.outputs, &moved.saved}) {
      for (TensorView& view : *views) {
        if (view.data != nullptr) view.data = copies_[index_of(view)].data;
      }
    }
    const Outcome outcome = watched(kernel, moved);
    for (const TensorView& view : call_.outputs) {
      if (view.data == nullptr || record_.tensor < 0) continue;
      const size_t i = index_of(view);
      std::memcpy(view.data, copies_[i].data, extents_[i].end - extents_[i].begin);
    }
    record_.is_done = outcome.status == Outcome::Status::kDone;
    return outcome;
  }

 private:
  static constexpr int64_t kGuardPageBytes = int64_t{1} << 20;  // a multiple of any page's size
  struct Copy {
    std::shared_ptr<std::byte> pages;
    std::byte* data;
    std::byte* guard_page;
  };

  static std::atomic<GuardPages*>& standing() {
    static std::atomic<GuardPages*> guard_pages;
    return guard_pages;
  }

  size_t index_of(const TensorView& view) const {
    return std::ranges::find(extents_, view.data, &Extent::begin) - extents_.begin();
  }

  Outcome watched(const CallFunction& kernel, const Call& moved) {
    standing() = this;
    struct sigaction action{};
    action.sa_sigaction = &on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &before_);
    const auto restore = [](struct sigaction* before) { sigaction(SIGSEGV, before, nullptr); };
    const std::unique_ptr<struct sigaction, decltype(restore)> restorer(&before_, restore);
    return kernel(moved);
  }

  static void on_fault(int /*number*/, siginfo_t* info, void* /*context*/) {
    GuardPages& self = *standing();
    const auto* address = static_cast<std::byte*>(info->si_addr);
    for (size_t i = 0; i < self.copies_.size(); ++i) {
      const Copy& copy = self.copies_[i];
      if (address < copy.guard_page || address >= copy.guard_page + kGuardPageBytes) continue;
      const Extent& extent = self.extents_[i];
      if (int none = -1; self.record_.tensor.compare_exchange_strong(none, static_cast<int>(i)))
        self.record_.bytes_past = (address - copy.data) - (extent.end - extent.begin);
      if (mprotect(copy.guard_page, kGuardPageBytes, PROT_READ | PROT_WRITE) == 0) return;
    }
    sigaction(SIGSEGV, &self.before_, nullptr);  // It faults again, as if we were not there.
  }

  const Call& call_;
  const std::vector<Extent>& extents_;
  GuardPageRecord& record_;
  std::vector<Copy> copies_;
  struct sigaction before_{};
};

bool has_one_thread() {
  std::error_code ignored;
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task", ignored)) ==
         1;
}

// Whatever becomes of `work`, nothing of it is seen or left behind.
void in_a_fork(const std::function<void()>& work, double seconds) {
  const pid_t child = fork();
  if (child != 0) {
    if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
    return;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_DUMPABLE, 0);
  const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere, stream);
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGALRM})
    static_cast<void>(std::signal(number, SIG_DFL));
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  alarm(static_cast<unsigned>(std::ceil(seconds)));
  try {
    work();
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

}  // namespace

Outcome call_between_poison(const Call& call, const Naming& naming, const CallFunction& kernel) {
  static const bool has_sanitizer = sanitizers<void*()>("__asan_get_report_address") != nullptr;
  if (!has_sanitizer) return kernel(call);
  const PoisonedGaps gaps(call, naming);
  return kernel(call);
}

GuardedOutcome call_against_guard_pages(const Call& call, const Naming& naming,
                                        const CallFunction& kernel, GuardPage guard_page,
                                        double seconds) {
  static std::mutex one_handler;
  const std::scoped_lock lock(one_handler);
  const std::vector<Extent> extents = extents_of(call, naming);
  GuardPageRecord own;
  const std::shared_ptr<std::byte> shared =
      guard_page == GuardPage::kForked ? map_pages(sizeof own, PROT_READ | PROT_WRITE, MAP_SHARED)
                                       : nullptr;
  GuardPageRecord* record = shared ? new (shared.get()) GuardPageRecord : &own;
  const auto has_slack = [](const Extent& each) { return GuardPages::slack(each, kAlignment) > 0; };
  if (guard_page == GuardPage::kForked && std::ranges::any_of(extents, has_slack) &&
      has_one_thread())
    in_a_fork([&] { GuardPages(call, extents, 1, *record).call(kernel); }, seconds);
  GuardedOutcome result;
  if (!record->is_done) {
    record->tensor = -1;
    result.outcome =
        GuardPages(call, extents, guard_page == GuardPage::kExact ? 1 : kAlignment, *record)
            .call(kernel);
  }
  if (record->tensor >= 0) {
    const Extent& extent = extents.at(record->tensor);
    result.tensor = extent.name;
    result.place = extent.place_of(extent.end + record->bytes_past);
  }
  return result;
}

}  // namespace opcheck
