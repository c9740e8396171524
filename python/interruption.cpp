// Calls that Python cuts short: by a signal, or by exiting while a daemon thread is in one.

#include "python/interruption.hpp"

#include <nanobind/nanobind.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/access.hpp"

namespace opforge::python {
namespace {

void run_signal_handlers() {
  // Only the main thread has any to run, so the others are spared the GIL.
  if (::syscall(SYS_gettid) != ::getpid() || Py_IsInitialized() == 0) {
    return;
  }
  const nanobind::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) {
    throw nanobind::python_error();
  }
}

}  // namespace

void let_signals_interrupt() {
  detail::Access::set_interruption_check(run_signal_handlers);
}

}  // namespace opforge::python

// Before 3.14, a Python that is exiting ends any other thread that asks for the GIL, by unwinding
// its stack. That aborts the process when it reaches the destructor of a gil_scoped_release. So the
// linker sends this module's calls here (--wrap), where such a thread sleeps until the exit.
// NOLINTBEGIN(*-identifier*)
extern "C" void __real_PyEval_RestoreThread(PyThreadState* state);

extern "C" [[gnu::used]] void __wrap_PyEval_RestoreThread(PyThreadState* state) {
  try {
    __real_PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) {
      ::pause();
    }
  }
}
// NOLINTEND(*-identifier*)
