#!/bin/bash
# Configures with CMake, and lists what the project wants to download.
# Usage: cmake.sh [ARGUMENT FOR CMAKE]...

# shellcheck source=broker/tools/systems/common.sh
. "${0%/*}/common.sh"

list_downloads() { python3 -I "${0%/*}/cmake_downloads.py" "$@"; }

# The hooks report the searches only if CMake reaches the project's end. A failure often follows from
# a search that was thought optional.
report_failed_searches() {
    sed -En 's/^(\w+)_(DIR|EXECUTABLE|LIBRARY):\w+=.*-NOTFOUND$/\1/p' /work/build/CMakeCache.txt |
        sed -E -e '/^CMAKE_/d' -e 's/_INCLUDE$//' -e 's/^/-- stillmade: without package /' | sort -u
}

# CMake downloads no file that is in its place already.
if [[ -d /inputs/sources/_work ]]; then cp -R --no-preserve=all /inputs/sources/_work/. /work; fi

set -o pipefail
{ cmake "$@" 2>&1 >&3 | tee "$held_errors" >&2; } 3>&1
status=$?
if ((status != 0)) && [[ -f /work/build/CMakeCache.txt ]]; then report_failed_searches; fi
if ((status == 0)); then
    # ExternalProject downloads later, while the project compiles.
    if [[ -n $(find /work/build -name '*-stamp' -print -quit) ]]; then list_downloads; fi
elif grep -Eqi 'download|clone|FetchContent' "$held_errors"; then
    # CMake's own error leaves the address out, so a second run traces the commands.
    trace=$(mktemp)
    cmake "$@" --trace-expand --trace-format=json-v1 --trace-redirect="$trace" >/dev/null 2>&1
    list_downloads "$trace"
    sed -En 's/.*"args":\["DOWNLOAD","([^"]+)".*/The last download was from \1/p' "$trace" | tail -n 1 >&2
fi
exit $status
