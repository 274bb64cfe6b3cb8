#!/bin/bash
# What the scripts of the build systems share.

set -u

# The worker reads this line to learn whose errors are in the log.
start_configuring() {
    echo "-- Configuring with $1"
    # What the author's last build left behind would pass for up to date.
    find . -type f \( -name '*.o' -o -name '*.lo' -o -name config.cache -o -name .qmake.stash \) -delete
    local file magic
    while IFS= read -r -d '' file; do
        if LC_ALL=C read -r -n 4 magic <"$file" && [[ $magic == $'\x7fELF' ]]; then
            touch --date=@1 "$file"
        fi
    done < <(find . -type f -perm -u+x -print0)
    # A list of dependencies that names the author's compiler would stop Make.
    find . -type f \( -name .depend -o -name '*.d' -o -name '*.dep' \) \
        -exec grep -q /usr/lib/gcc {} \; -exec truncate --size=0 {} \;
}

held_errors=$(mktemp)
trap 'rm -f "$held_errors"' EXIT

# Runs a command that may be tried again in another way. If it fails, its errors are held back in
# $held_errors, because the worker would take them for the cause of any later failure.
attempt() {
    "$@" 2>"$held_errors" || return
    cat "$held_errors" >&2
}

fail_with_held_errors() {
    cat "$held_errors" >&2
    exit "$1"
}

# Runs a script of the project. Many have lost their executable bit, or need Bash but ask for sh.
run_script() {
    local script=$1
    shift
    chmod +x "$script"
    if head -n 1 "$script" | grep -Eq '^#! ?/bin/sh\s*$'; then
        bash "./$script" "$@"
    else
        "./$script" "$@"
    fi
}
