#include "support/waiting.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>
#include <utility>

#include "support/log.hpp"

namespace opforge::internal {
namespace {

constexpr std::chrono::seconds longest_silence(5);

std::atomic<void (*)()> hosts_check = nullptr;
thread_local std::stop_token own_token;

}  // namespace

void set_interruption_check(void (*check)()) {
  hosts_check = check;
}

void check_interruption() {
  if (own_token.stop_requested()) {
    throw Stopped();
  }
  if (const auto check = hosts_check.load()) {
    check();
  }
}

StopScope::StopScope(std::stop_token token) : outer_(std::exchange(own_token, std::move(token))) {}

StopScope::~StopScope() {
  own_token = std::move(outer_);
}

void Wait::go_on() {
  if (since_check_.elapsed() < wait_slice) {
    return;
  }
  since_check_ = {};
  check_interruption();
  if (whom_ && whole_.elapsed() >= longest_silence) {
    note_once("waiting for " + std::exchange(whom_, nullptr)());
  }
}

void Wait::sleep(std::chrono::duration<double> time) {
  for (const Stopwatch watch; watch.elapsed() < time; go_on()) {
    std::this_thread::sleep_for(std::min<decltype(time)>(time - watch.elapsed(), wait_slice));
  }
}

std::string host_name() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return host.data();
}

std::string own_process_name() {
  return formatted("process {} on {}", ::getpid(), host_name());
}

}  // namespace opforge::internal
