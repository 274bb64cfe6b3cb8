#!/bin/bash
# Configures with CMake, and names the address of a download that made it fail.
# Usage: cmake.sh [ARGUMENT FOR CMAKE]...

# shellcheck source=broker/tools/systems/common.sh
. "${0%/*}/common.sh"

set -o pipefail
{ cmake "$@" 2>&1 >&3 | tee "$held_errors" >&2; } 3>&1 && exit
status=$?
# CMake's own error leaves the address out, so a second run traces the commands.
if grep -qi download "$held_errors"; then
    cmake "$@" --trace-expand 2>&1 |
        sed -En 's/.*\):  file\(DOWNLOAD ([^ ]+).*/The last download was from \1/Ip' | tail -n 1 >&2
fi
exit $status
