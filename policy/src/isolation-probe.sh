#!/bin/sh
# What a job must find in any runtime. It needs only Debian's essential packages.
fail() {
    echo "the sandbox is not isolated: $1" >&2
    exit 1
}
has() { grep -qE "^$1:\s+$2\$" /proc/self/status; }

test "$(id -un)" = job || fail "the job does not have its own account"
{ has CapBnd 0+ && has NoNewPrivs 1; } || fail "the job can gain privileges"
has Seccomp 2 || fail "there is no system call filter"
test "$(cat /proc/1/comm)" = gate || fail "the job sees other processes"
test "$(wc -l </proc/net/route)" -le 1 || fail "the job has a route to a network"
test ! -e /var/lib/stillmade || fail "the job sees the worker's files"
if cat /sys/class/net/lo/address >/dev/null 2>&1; then fail "Landlock is not in force"; fi
if touch /probe 2>/dev/null; then fail "the job's root is writable"; fi
touch /work/probe /tmp/probe || fail "scratch is not writable"
