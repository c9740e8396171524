#include "builder/service/worker.hpp"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <thread>

#include "builder/service/worker_notice.hpp"
#include "support/confinement.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/heartbeat.hpp"
#include "support/log.hpp"
#include "support/waiting.hpp"

namespace opforge::internal {
namespace {

constexpr int most_tries = 3;

void log_line(const std::string& text) {
  write_log("worker", formatted("{} {}", format_time(std::time(nullptr)), text));
}

class Workshop {
 public:
  Workshop(const Settings& settings, const WorkerOptions& options)
      : options_(options),
        resolver_(settings),
        server_(resolver_.require_cluster("a worker").server()),
        notice_(resolver_, jobs_, {name_, static_cast<std::int64_t>(options.slots), {}}) {}

  void run(const std::function<void()>& await_stop) {
    try {
      notice_.renew();
    } catch (const Error& error) {
      // A server may yet come up, but a password does not mend itself.
      if (error.code() == ErrorCode::invalid_argument) {
        throw Error(ErrorCode::io, server_.describe(error));
      }
    }
    log_line(formatted("{} serves {} with NVRTC {}, {} at a time{}", name_,
                       server_.settings().address.text(), join(notice_.queues(), " and "),
                       options_.slots,
                       has_landlock() ? "" : ", and without Landlock, which this kernel lacks"));
    {
      const Heartbeat announcing(beat(), [&] { attempt([&] { notice_.renew(); }); });
      std::vector<std::jthread> threads;
      while (threads.size() < options_.slots) {
        threads.emplace_back([this](const std::stop_token& stop) { serve(stop); });
      }
      await_stop();
      log_line("stopping after the jobs in hand");
      std::ranges::for_each(threads, &std::jthread::request_stop);
    }
    attempt([&] { notice_.withdraw(); });
  }

 private:
  [[nodiscard]] std::chrono::milliseconds beat() const { return server_.settings().lease / 4; }

  /// Trouble that lasts is logged once a minute.
  bool attempt(const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const std::exception& error) {
      const std::time_t now = std::time(nullptr);
      if (std::time_t last = last_trouble_;
          now - last >= 60 && last_trouble_.compare_exchange_strong(last, now)) {
        log_line(server_.describe(Error(ErrorCode::io, error.what())) + ". Trying again.");
      }
      return false;
    }
  }

  void serve(const std::stop_token& stop) {
    const auto turn = [&] {
      const Strings queues = notice_.queues();
      if (queues.empty()) {
        std::this_thread::sleep_for(beat() / 2);
        return;
      }
      const std::vector<Job> taken = jobs_.take(queues);
      if (taken.empty()) {
        return;
      }
      const Heartbeat keeping(beat(), [&] { jobs_.keep(taken); });
      for (const Job& job : taken) {
        if (const auto begun = jobs_.begin(job)) {
          const auto result = result_of(*begun);
          result ? jobs_.finish(job, pack_fields(*result)) : jobs_.drop(job);
        } else {
          log_line(formatted("dropped the job {}, which is expired or not genuine", job.id));
        }
      }
    };
    while (!stop.stop_requested()) {
      if (!attempt(turn)) {
        std::this_thread::sleep_for(beat() / 2);
      }
    }
  }

  /// Nothing if the job is left to another worker.
  std::optional<Strings> result_of(const JobQueue::Attempt& attempt) {
    const Stopwatch watch;
    std::string what = "a job";
    try {
      const Strings fields = expect_fields(attempt.request, 2);
      const Request request = Request::decode(fields[1]);
      what = request.description();
      if (attempt.number > most_tries) {
        fail(ErrorCode::io, "{} is given up: {} workers died over it", what, most_tries);
      }
      const auto resolved = compile_insisting(request, fields[0]);
      if (!resolved && !jobs_.serving(fields[0]).empty()) {
        return std::nullopt;
      }
      if (!resolved) {
        fail(ErrorCode::no_compiler, "there is no NVRTC {}", quote(fields[0]));
      }
      const char* how = resolved->origin == Resolved::Origin::compiler ? "compiled" : "cached";
      log_line(formatted("{} {} with NVRTC {} in {:.2f} s", how, what, fields[0], watch.seconds()));
      return Strings{how, encode_artifact(resolved->artifact)};
    } catch (const Error& error) {
      const std::string_view message = error.what();
      log_line(formatted("failed {} in {:.2f} s: {}", what, watch.seconds(),
                         trim(message.substr(0, message.find('\n')), ":")));
      const bool may_be_memory = error.code() == ErrorCode::io ||
                                 error.code() == ErrorCode::no_compiler ||
                                 message.find("memory") != std::string_view::npos;
      return Strings{
          std::to_string(static_cast<int>(error.code())),
          formatted("on the worker {}{}: {}", name_,
                    may_be_memory ? ", where a compile has " + format_size(options_.memory) : "",
                    message)};
    }
  }

  /// A helper may be killed, and NVRTC may be upgraded. Neither is the job's fault.
  std::optional<Resolved> compile_insisting(const Request& request, const std::string& release) {
    for (int tries = 1;; ++tries) {
      try {
        const auto nvrtc = notice_.nvrtc(release);
        return nvrtc ? std::optional(compile(request, *nvrtc)) : std::nullopt;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::io || tries == most_tries) {
          throw;
        }
        log_line(formatted("tries again: {}", error.what()));
        attempt([&] { notice_.renew(); });
      }
    }
  }

  Resolved compile(const Request& request, const NvrtcInstall& nvrtc) {
    // Each job has processes of its own, so none can see or spoil another's.
    Compiler compiler;
    compiler.confine(resolver_.toolchains().complete(nvrtc, request), options_.memory);
    return resolver_.from_nvrtc_for_all(request, nvrtc, compiler);
  }

  WorkerOptions options_;
  Resolver resolver_;
  const RemoteServer& server_;
  JobQueue jobs_{server_};
  std::string name_ = formatted("{}:{}", host_name(), ::getpid());
  WorkerNotice notice_;
  std::atomic<std::time_t> last_trouble_ = 0;
};

}  // namespace

void run_worker(const Settings& settings, const WorkerOptions& options,
                const std::function<void()>& await_stop) {
  Workshop(settings, options).run(await_stop);
}

}  // namespace opforge::internal
