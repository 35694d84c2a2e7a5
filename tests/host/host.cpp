// A program that does not link the library. Usage: host WAY PLUGIN, with a way of main().
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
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

/// A child exits after each of these times: within the first compile, or a later one.
int exit_in_nvrtc(const char* path) {
  for (const int milliseconds : {20, 60, 120, 250, 500}) {
    if (fork() == 0) {
      // This runs after NVRTC's destructors, and leaves the other thread time to meet their work.
      std::atexit([] { std::this_thread::sleep_for(std::chrono::milliseconds(200)); });
      const auto compiles =
          reinterpret_cast<bool (*)()>(dlsym(open_plugin(path), "compiles_for_a_gpu"));
      std::thread([=] {
        while (compiles()) ++calls;
        std::fflush(stdout);
        _exit(EXIT_FAILURE);
      }).detach();
      std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
      return EXIT_SUCCESS;
    }
    int status = 0;
    if (wait(&status) < 0 || status != 0) return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

/// The plugin is loaded later, so its destructors run before this handler.
int first_call_in_exit(const char* path) {
  static void* plugin = nullptr;
  std::atexit([] { std::thread([] { call(plugin, 1000, 512); }).join(); });
  plugin = open_plugin(path);
  return EXIT_SUCCESS;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return EXIT_FAILURE;
  if (std::string_view(argv[1]) == "exit-in-nvrtc") return exit_in_nvrtc(argv[2]);
  if (std::string_view(argv[1]) == "first-call-in-exit") return first_call_in_exit(argv[2]);
  if (std::string_view(argv[1]) == "dlclose") {
    for (int round = 0; round < 20; ++round) {
      // The workers are still awake when the plugin is closed.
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
