#include "builder/probe/helper.hpp"

#include <unistd.h>

#include <cstdlib>

#include "builder/probe/installation.hpp"
#include "support/confinement.hpp"
#include "support/error.hpp"

// A question is [opforge's version, command, arguments...].
// An answer is ["ok", results...] or [error code, message].

namespace opforge::internal {

namespace {

Strings question_of(const std::string& command, Strings arguments) {
  arguments.insert(arguments.begin(), {OPFORGE_VERSION, command});
  return arguments;
}

Strings confine_self(const Strings& arguments) {
  limit_memory(parse_size(arguments.at(0)).value_or(0));
  confine_to_reading({arguments.begin() + 1, arguments.end()});
  return {};
}

/// Throws the error that an answer holds.
Strings results_in(Strings answer) {
  if (answer.at(0) != "ok") {
    const auto code = parse_integer(answer[0]).value_or(static_cast<int>(ErrorCode::io));
    throw Error(static_cast<ErrorCode>(code), answer.at(1));
  }
  answer.erase(answer.begin());
  return answer;
}

}  // namespace

void Helper::begin_with(const std::string& command, Strings arguments) {
  first_questions_.push_back(question_of(command, std::move(arguments)));
}

void Helper::confine(std::uint64_t memory, const Paths& readable) {
  Strings arguments = {std::to_string(memory)};
  arguments.insert(arguments.end(), readable.begin(), readable.end());
  begin_with("confine", std::move(arguments));
}

bool Helper::is_installed() const {
  return is_file(installation_folder() / program_);
}

ChildProcess& Helper::process() {
  if (!process_) {
    auto started = std::make_unique<ChildProcess>(installation_folder() / program_);
    for (const Strings& question : first_questions_) {
      results_in(started->ask(question, std::chrono::minutes(1)));
    }
    process_ = std::move(started);
  }
  return *process_;
}

void Helper::tell(const std::string& command, Strings arguments) {
  process().tell(question_of(command, std::move(arguments)));
}

Strings Helper::ask(const std::string& command, Strings arguments,
                    std::chrono::milliseconds limit) {
  Strings answer;
  try {
    answer = process().ask(question_of(command, std::move(arguments)), limit);
  } catch (...) {
    process_.reset();
    throw;
  }
  return results_in(std::move(answer));
}

void serve_questions(const std::function<Strings(const std::string&, const Strings&)>& answer) {
  const Channel channel(File(STDIN_FILENO, "standard input"));
  while (const auto question = channel.receive()) {
    Strings reply;
    try {
      if (question->at(0) != OPFORGE_VERSION) {
        fail(ErrorCode::io, "opforge {} cannot use the helper of opforge {}. Restart the program.",
             question->at(0), OPFORGE_VERSION);
      }
      const std::string& command = question->at(1);
      const Strings arguments(question->begin() + 2, question->end());
      reply = command == "confine" ? confine_self(arguments) : answer(command, arguments);
      reply.insert(reply.begin(), "ok");
    } catch (const Error& error) {
      reply = {std::to_string(static_cast<int>(error.code())), error.what()};
    } catch (const std::bad_alloc&) {
      std::abort();  // As Clang's own allocations do, so that the caller sees a Crash.
    }
    if (!channel.send(reply)) {
      return;
    }
  }
}

}  // namespace opforge::internal
