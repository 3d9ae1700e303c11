"""Run the CLI with a fault injected at its Nth file system operation.

Usage: fault_injection.py kill|interrupt|full N ARGUMENT...   N = 0 prints the operation count.
"""

import atexit
import errno
import itertools
import os
import signal
import sys

from datatools.cli.app import main

fault, fault_index = sys.argv.pop(1), int(sys.argv.pop(1))
operation_counter = itertools.count(1)
sys.dont_write_bytecode = True


def inject_fault(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    needs_space = is_write or event in ("os.rename", "os.mkdir")
    if not (needs_space or event in ("os.remove", "os.rmdir")):
        return
    index = next(operation_counter)
    if fault == "full" and needs_space and 0 < fault_index <= index:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if fault != "full" and index == fault_index:
        os.kill(os.getpid(), signal.SIGKILL if fault == "kill" else signal.SIGINT)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not fault_index:
        atexit.register(lambda: print(next(operation_counter) - 1, file=sys.stderr))
    sys.addaudithook(inject_fault)
    main()
