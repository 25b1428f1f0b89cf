// opcheck::Check on device memory, with the matmul of a plug-in. Usage: check_on_gpu LIBRARY
// It exits as opcheck does.
#include <dlfcn.h>
#include <opcheck/check.h>

#include <iostream>

int main(int count, char** words) try {
  void* library = count == 2 ? dlopen(words[1], RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (library == nullptr) return 2;
  const auto kernel =
      reinterpret_cast<int (*)(const opcheck_call*)>(dlsym(library, "opcheck_matmul"));
  const auto result = opcheck::Check("matmul")
                          .input("x", {24, 259})
                          .input("y", {259, 20})
                          .device("cuda")
                          .order(0)
                          .forward([kernel](const opcheck::KernelCall& call) { kernel(&call); })
                          .run();
  std::cout << "```text\n" << result.note() << "```\n";
  return result.passed() ? 0 : (result.failed() ? 1 : 3);
} catch (const std::exception& error) {
  std::cout << error.what() << "\n";
  return 2;
}
