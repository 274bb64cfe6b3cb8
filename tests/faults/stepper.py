"""Traces both daemons, and holds one of them just before a chosen step.

    stepper.py STEP NAME=PID…

A step is a system call that another process or the disk can see: a message, a sync, a rename, a
change to a cgroup. So the installed binaries need no hook. Each step is printed as it is met. At
STEP the tracing stops until standard input closes, and ending this process lets the daemons go on.
"""

import ctypes
import errno
import os
import re
import signal
import struct
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

GETREGS, SYSCALL, SEIZE, INTERRUPT = 12, 24, 0x4206, 0x4207
MARK_SYSTEM_CALLS, FOLLOW_THREADS, ALL_THREADS = 1, 8, 0x40000000
# For x86-64, as the guest is.
WRITE, SENDMSG, FSYNC, FDATASYNC, UNLINK, SETNS = 1, 46, 74, 75, 87, 308
RENAME, RENAMEAT, RENAMEAT2 = 82, 264, 316
RAX, RSI, RDI, ORIG_RAX, REGISTERS = 10, 13, 14, 15, 27

MESSAGES = [
    (rb'"method":"io\.stillmade\.\w+\.(\w+)"', "call {}"),
    (rb"(StartTransientUnit|StopUnit)", "call {}"),
    (rb'^\{"Settle"', "settle the gate"),
    (rb'^\{"Launch"', "release the gate"),
    (rb'^\{"parameters":\{"(\w+)"', "reply with {}"),
]
libc = ctypes.CDLL(None, use_errno=True)


def ptrace(request, thread, data=0):
    if libc.ptrace(request, thread, None, ctypes.c_void_p(data)) < 0:
        raise OSError(ctypes.get_errno(), f"ptrace {request:#x}")


def read(thread, address, length):
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), length, address)


def message_step(thread, header):
    (vectors,) = struct.unpack("16xQ", read(thread, header, 24))
    address, length = struct.unpack("QQ", read(thread, vectors, 16))
    message = read(thread, address, min(length, 512))
    for pattern, name in MESSAGES:
        if found := re.search(pattern, message):
            return name.format(*map(bytes.decode, found.groups()))


def next_step(thread):
    registers = (ctypes.c_long * REGISTERS)()
    ptrace(GETREGS, thread, ctypes.addressof(registers))
    number, first, second = registers[ORIG_RAX], registers[RDI], registers[RSI]
    is_entry = registers[RAX] == -errno.ENOSYS
    if not is_entry:
        return None
    if number == SENDMSG:
        return message_step(thread, second)
    if number in (FSYNC, FDATASYNC, WRITE):
        path = Path(os.readlink(f"/proc/{thread}/fd/{first}"))
        if number == WRITE:
            return f"write {path.name}" if path.name.startswith("cgroup.") else None
        has_own_name = path.parent.name not in ("incoming", "fences")
        return f"sync {path.name if has_own_name else f'a file in {path.parent.name}'}"
    if number == UNLINK:
        return "remove the fence" if b"/fences/" in read(thread, first, 32) else None
    if number in (RENAME, RENAMEAT, RENAMEAT2):
        return "name a blob"
    return "enter the unit" if number == SETNS else None


def main(target, *daemons):
    names, counts = {}, Counter()
    for name, pid in (daemon.split("=") for daemon in daemons):
        for thread in map(int, os.listdir(f"/proc/{pid}/task")):
            with suppress(ProcessLookupError):
                ptrace(SEIZE, thread, MARK_SYSTEM_CALLS | FOLLOW_THREADS)
                ptrace(INTERRUPT, thread)
        names[pid] = name
    print("tracing", flush=True)
    while True:
        thread, status = os.waitpid(-1, ALL_THREADS)
        if not os.WIFSTOPPED(status):
            continue
        stop, is_event = os.WSTOPSIG(status), status >> 16
        is_call = stop == signal.SIGTRAP | 0x80
        if is_call and (step := next_step(thread)):
            pid = re.search(r"Tgid:\s*(\d+)", Path(f"/proc/{thread}/status").read_text())[1]
            step = f"{names[pid]}: {step}"
            counts[step] += 1
            print(step := f"{step} #{counts[step]}", flush=True)
            if step == target:
                return sys.stdin.read()
        ptrace(SYSCALL, thread, 0 if is_call or is_event else stop)


main(*sys.argv[1:])
