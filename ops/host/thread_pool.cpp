#include "ops/host/thread_pool.hpp"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "builder/probe/host.hpp"
#include "support/memo.hpp"

namespace opforge::internal {
namespace {

/// Its threads sleep between jobs, and do not spin: other ranks and data loaders need the cores.
class ThreadPool {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }

  void run(std::size_t count, const std::function<void(std::size_t)>& work) {
    const std::scoped_lock turn(turn_);
    std::call_once(started_, [this] { start(); });
    Job job{.work = work, .count = count};
    {
      const std::scoped_lock lock(mutex_);
      job_ = &job;
      ++jobs_posted_;
    }
    posted_.notify_all();
    job.take_tasks();
    std::unique_lock lock(mutex_);
    job_ = nullptr;  // A thread that wakes from now on is not waited for.
    left_.wait(lock, [&] { return job.helpers == 0; });
  }

 private:
  struct Job {
    const std::function<void(std::size_t)>& work;
    std::size_t count;
    std::atomic<std::size_t> next = 0;
    int helpers = 0;

    void take_tasks() {
      for (std::size_t task = next++; task < count; task = next++) {
        work(task);
      }
    }
  };

  void start() {
    for (std::size_t started = 1; started < size_; ++started) {
      try {
        std::thread([this] { serve(); }).detach();
      } catch (const std::system_error&) {
        return;  // Out of threads: those that started do all the work.
      }
    }
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (std::size_t jobs_seen = 0;;) {
      posted_.wait(lock, [&] { return job_ != nullptr && jobs_posted_ != jobs_seen; });
      jobs_seen = jobs_posted_;
      Job& job = *job_;
      ++job.helpers;
      lock.unlock();
      job.take_tasks();
      lock.lock();
      if (--job.helpers == 0) {
        left_.notify_one();
      }
    }
  }

  std::size_t size_ = cpu_op_thread_count();
  std::once_flag started_;
  std::mutex turn_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable left_;
  Job* job_ = nullptr;
  std::size_t jobs_posted_ = 0;
};

/// One for each process, since a fork copies no threads. Never destroyed: its threads never end.
ThreadPool& pool() {
  static auto* pools = new Memo<pid_t, std::shared_ptr<ThreadPool>>;
  return *pools->get(::getpid(), [] { return std::make_shared<ThreadPool>(); });
}

}  // namespace

std::size_t host_thread_count() {
  return pool().size();
}

void run_on_host_threads(std::size_t count, const std::function<void(std::size_t)>& work) {
  if (count == 1) {
    work(0);
  } else if (count > 1) {
    pool().run(count, work);
  }
}

}  // namespace opforge::internal
