#!/bin/bash
# Writes the Makefiles of a qmake project.
# Usage: qmake.sh QT_VERSION PROJECT_FILE [ASSIGNMENT]...

# shellcheck source=broker/tools/systems/common.sh
. "${0%/*}/common.sh"

version=$1 programs=/usr/lib/qt$1/bin project=$2
shift 2

start_configuring qmake
if [[ ! -x $programs/qmake ]]; then
    echo "sh: $programs/qmake: command not found" >&2
    exit 127
fi
# Projects list their compiled translations as resources, and leave it to the packager to make them.
if [[ -x $programs/lrelease ]]; then
    find . -name '*.ts' -exec grep -q '<TS' {} \; -exec "$programs/lrelease" -silent {} \;
fi
PATH=$PATH:$programs attempt "$programs/qmake" -recursive "$project" CONFIG+=release "$@" && exit
status=$?
cat "$held_errors" >&2
# The worker reads one missing thing from each line.
sed -n 's/^Project ERROR: Unknown module(s) in QT[A-Z_]*: //p' "$held_errors" | tr ' ' '\n' |
    sed "s/^/-- stillmade: without Qt module $version /" >&2
exit $status
