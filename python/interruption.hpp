#pragma once

namespace opforge::python {

/// From now on, the main thread runs Python's signal handlers while it compiles or waits. What a
/// handler raises, such as KeyboardInterrupt, ends the call.
void let_signals_interrupt();

}  // namespace opforge::python
