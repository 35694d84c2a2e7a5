// A program that does not link the library. Usage: host dlclose|exit PLUGIN
#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace {

using Softmax = bool (*)(std::int64_t, std::int64_t);

std::atomic<int> calls = 0;

void* open_plugin(const char* path) {
  void* const plugin = dlopen(path, RTLD_NOW);
  if (plugin != nullptr) return plugin;
  std::fprintf(stderr, "%s\n", dlerror());
  std::exit(EXIT_FAILURE);
}

void call(void* plugin, std::int64_t rows, std::int64_t cols) {
  if (!reinterpret_cast<Softmax>(dlsym(plugin, "softmax_is_right"))(rows, cols)) std::abort();
  ++calls;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return EXIT_FAILURE;
  if (std::string_view(argv[1]) == "dlclose") {
    for (int round = 0; round < 20; ++round) {
      // oneTBB's workers are still awake when the plugin is closed.
      void* const plugin = open_plugin(argv[2]);
      std::thread([&] { call(plugin, 1000, 512 + round); }).join();
      dlclose(plugin);
    }
    return EXIT_SUCCESS;
  }
  void* const plugin = open_plugin(argv[2]);
  for (int thread = 0; thread < 4; ++thread) {
    std::thread([=] {
      for (int cols = 300;; ++cols) call(plugin, thread % 2 == 0 ? 1 : 1000, cols);
    }).detach();
  }
  while (calls < 50) std::this_thread::yield();
}
