// Stands for the thread pool that an engine already has.
#pragma once

#include <atomic>
#include <barrier>
#include <rowjit/context.hpp>
#include <thread>
#include <vector>

/// One thread at a time may call `run`, and takes its share of the tasks.
class ThreadPool {
 public:
  explicit ThreadPool(int size) : size_(size), barrier_(size) {
    for (int thread = 1; thread < size; ++thread) {
      workers_.emplace_back([this, thread] {
        for (barrier_.arrive_and_wait(); !closing_; barrier_.arrive_and_wait()) work(thread);
      });
    }
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() {
    closing_ = true;
    barrier_.arrive_and_wait();
    for (std::thread& worker : workers_) worker.join();
  }

  [[nodiscard]] int size() const { return size_; }
  /// How many tasks ran on another thread than their caller's.
  [[nodiscard]] int tasks_on_workers() const { return tasks_on_workers_; }

  void run(int count, rowjit::Task task) {
    count_ = count;
    task_ = task;
    barrier_.arrive_and_wait();
    work(0);
  }

 private:
  void work(int thread) {
    for (int index = thread; index < count_; index += size_) {
      task_(index);
      if (thread > 0) ++tasks_on_workers_;
    }
    barrier_.arrive_and_wait();
  }

  int size_;
  std::barrier<> barrier_;
  int count_ = 0;
  rowjit::Task task_ = {};
  bool closing_ = false;
  std::atomic<int> tasks_on_workers_ = 0;
  std::vector<std::thread> workers_;
};
