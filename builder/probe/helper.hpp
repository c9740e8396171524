#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "support/channel.hpp"

namespace opforge::internal {

/// The caller's side of `opforge-helper`, which does what must not happen in the caller's process:
/// starting CUDA just to list GPUs, and compiles, which may crash or never end. The program starts
/// on the first question and again after a failure. Use it only on the thread that made it, since
/// the kernel ends the program with that thread.
class Helper {
 public:
  explicit Helper(const char* program = "opforge-helper") : program_(program) {}

  [[nodiscard]] bool is_installed() const;
  /// The next question starts the program anew.
  void stop() { process_.reset(); }

  /// Each start of the program asks this before all else.
  void begin_with(const std::string& command, Strings arguments);
  /// From that point on, the program has so much memory, and can open only what is in the folders.
  void confine(std::uint64_t memory, const Paths& readable);

  /// Sends a question whose answer is of no interest, and does not wait. The next `ask` does.
  void tell(const std::string& command, Strings arguments);
  /// An error that the helper throws is thrown here, with its code.
  Strings ask(const std::string& command, Strings arguments, std::chrono::milliseconds limit);

 private:
  ChildProcess& process();

  const char* program_;
  std::vector<Strings> first_questions_;
  std::unique_ptr<ChildProcess> process_;
};

/// The helper's side: answers questions on standard input until it closes.
void serve_questions(const std::function<Strings(const std::string&, const Strings&)>& answer);

}  // namespace opforge::internal
