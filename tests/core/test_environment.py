"""Ordinary programs find an ordinary Linux."""

import json
import os

import pytest

from worker import python, result, shell, stdout, submit


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("pwd; cd; pwd; whoami; id -gn; hostname; umask", "/work /home/job job job stillmade 0022"),
        ("locale charmap; printf é | wc -m; LC_ALL=en_US.UTF-8 locale charmap", "UTF-8 1 UTF-8"),
        ("echo a > /dev/stdout; echo b > /dev/stderr; echo c > /dev/null; cat /dev/stdin", "a"),
        ("for d in zero random urandom; do head -c 3 /dev/$d | wc -c; done", "3 3 3"),
        ("bash -c 'cat <(echo substituted)'", "substituted"),
        ("getent services ssh; getent hosts 127.0.0.1 | grep -o localhost", "ssh 22/tcp localhost"),
        ("yes | head -1; sh -c 'kill -TERM $$' || echo $?", "y 143"),
        ("grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -f2", "0000000000000000 " * 2),
        ("date -d @0 +%Z; TZ=Europe/Paris date -d @0 +%H", "UTC 01"),
        ("test $(nproc) -ge 1 && grep -q MemTotal /proc/meminfo && df /work >&2; echo ok", "ok"),
        ("mkdir a; echo x > a/f; mv a /tmp; ln -s /tmp/a l; tar -chf - l | tar -tf -", "l/ l/f"),
        ("git init -q r && cd r && git status --short && echo clean", "clean"),
        ("printf 'all:\\n\\t@echo made\\n' > Makefile; make", "made"),
    ],
)
def test_the_shell_and_its_tools(script, expected):
    assert stdout(shell(script)).split() == expected.split()


def test_c_and_cxx_compile_and_run_with_threads():
    source = """#include <iostream>
#include <thread>
int main() { std::thread([] { std::cout << "threaded"; }).join(); }"""
    ended = shell("c++ /app/a.cc && ./a.out", files=[{"path": "a.cc", "text": source}])
    assert stdout(ended) == "threaded"


def test_pythons_standard_library_works():
    script = """
import asyncio, getpass, multiprocessing, os, pty, socket, sqlite3, ssl, subprocess, zipfile
with multiprocessing.Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
with socket.create_server((socket.gethostname(), 0)) as server:
    socket.create_connection(server.getsockname()).close()
controller, terminal = pty.openpty()
assert os.ttyname(terminal) == "/dev/pts/0"
asyncio.run(asyncio.sleep(0))
sqlite3.connect("a.db").execute("create table t (x)")
with zipfile.ZipFile("a.zip", "w") as archive:
    archive.write("/app/given")
    archive.write("/usr/bin/env")
print(getpass.getuser(), [item.date_time[0] for item in archive.infolist()])"""
    ended = python(script, files=[{"path": "given", "text": ""}])
    assert stdout(ended) == "job [2020, 2024]\n"


def test_a_program_that_cannot_start_says_why():
    crlf = {"path": "s", "text": "#!/bin/sh\r\necho\r\n", "executable": True}
    plain = {"path": "s", "text": "#!/bin/sh\n"}
    for files, advice in [([], "/app"), ([crlf], "CRLF"), ([plain], "executable")]:
        failure = result(submit("/app/s", files=files))["failure"]
        assert failure["cause"] == "not-started" and advice in failure["message"]


def test_every_way_of_counting_cores_finds_only_the_jobs_own():
    script = """import json, os
online = open("/sys/devices/system/cpu/online").read()
is_own = " /sys/devices/system/cpu/online " in open("/proc/self/mountinfo").read()
counted = os.sysconf("SC_NPROCESSORS_ONLN")
print(json.dumps([sorted(os.sched_getaffinity(0)), counted, online, is_own]))"""
    cores, counted, online, is_own = json.loads(stdout(python(script)))
    assert len(cores) == counted == min(2, os.cpu_count())
    assert is_own and [int(it) for it in online.split(",")] == cores


def test_a_job_can_stop_and_read_its_own_threads_as_leaksanitizer_does():
    """The sanitizers do not start under user-mode Linux, so this makes their calls itself."""
    script = """import ctypes, errno, os, signal
ATTACH, DETACH, POKEDATA, SETREGS, GETREGS, GETREGSET = 16, 17, 5, 13, 12, 0x4204
libc, registers = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(1024)
def ptrace(request, pid, address=None, data=None):
    done = libc.ptrace(request, pid, address, data) == 0
    return "done" if done else errno.errorcode[ctypes.get_errno()]
if not (child := os.fork()):
    signal.pause()
print(ptrace(ATTACH, child), os.WIFSTOPPED(os.waitpid(child, 0)[1]))
vector = (ctypes.c_size_t * 2)(ctypes.addressof(registers), len(registers))
answers = [ptrace(GETREGSET, child, 1, vector), ptrace(GETREGS, child, None, registers)]
print("done" in answers and answers[0] != "ENOSYS" and any(registers.raw))
print(ptrace(POKEDATA, child), ptrace(SETREGS, child, None, registers), ptrace(DETACH, child))
print(ptrace(ATTACH, 1))"""
    expected = ["done True", "True", "ENOSYS ENOSYS done", "EPERM"]
    assert stdout(python(script)).splitlines() == expected
