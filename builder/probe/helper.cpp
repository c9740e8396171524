#include "builder/probe/helper.hpp"

#include <unistd.h>

#include "builder/probe/installation.hpp"
#include "support/error.hpp"

// A question is [opforge's version, command, arguments...].
// An answer is ["ok", results...] or [error code, message].

namespace opforge::internal {

ChildProcess& Helper::process() {
  if (!process_) {
    process_.emplace(installation_folder() / program_);
  }
  return *process_;
}

void Helper::tell(const std::string& command, Strings arguments) {
  arguments.insert(arguments.begin(), {OPFORGE_VERSION, command});
  process().tell(arguments);
}

Strings Helper::ask(const std::string& command, Strings arguments,
                    std::chrono::milliseconds limit) {
  arguments.insert(arguments.begin(), {OPFORGE_VERSION, command});
  Strings answer;
  try {
    answer = process().ask(arguments, limit);
  } catch (const Error&) {
    process_.reset();
    throw;
  }
  if (answer.at(0) != "ok") {
    const auto code = parse_integer(answer[0]).value_or(static_cast<int>(ErrorCode::io));
    throw Error(static_cast<ErrorCode>(code), answer.at(1));
  }
  answer.erase(answer.begin());
  return answer;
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
      reply = answer(command, Strings(question->begin() + 2, question->end()));
      reply.insert(reply.begin(), "ok");
    } catch (const Error& error) {
      reply = {std::to_string(static_cast<int>(error.code())), error.what()};
    }
    if (!channel.send(reply)) {
      return;
    }
  }
}

}  // namespace opforge::internal
