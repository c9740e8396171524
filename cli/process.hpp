#pragma once

// The program's signals and standard streams. The library leaves those to its host.

namespace opforge::internal {

/// Call it first of all. Ctrl-C and SIGTERM then end the program at once, a limit on the size of
/// files is a failed write, and no file can take the place of a closed stream.
void set_up_process();

/// Has the signal end the program, even as process 1 of a container, for which it has no default.
/// There is nothing to clean up: a cache is sound at every instant, and the helpers die with us.
void end_on(int signal);

/// What Ctrl-C writes to stderr before it ends the program. The text must last.
void say_on_interrupt(const char* text);

}  // namespace opforge::internal
