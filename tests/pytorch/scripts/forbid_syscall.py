"""A seccomp filter, such as Docker's against io_uring."""

import ctypes
import errno
import struct

IO_URING_SETUP, IO_URING_ENTER, FALLOCATE = 425, 426, 285


def forbid(number, reason=errno.EPERM):
    """From now on that call fails in every thread of this process."""
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    steps = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, number),
        (give, 0, 0, 0x0005_0000 | reason),
        (give, 0, 0, 0x7FFF_0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    no_new_privileges, seccomp, set_filter, all_threads = 38, 317, 1, 1
    assert libc.prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert libc.syscall(seccomp, set_filter, all_threads, program) == 0
