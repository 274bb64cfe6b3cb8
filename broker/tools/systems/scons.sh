#!/bin/bash
# Configures, compiles or installs with SCons.
# Usage: scons.sh configure|compile|install PREFIX [ARGUMENT FOR SCONS]...

# shellcheck source=broker/tools/systems/common.sh
. "${0%/*}/common.sh"

task=$1 prefix=$2
shift 2

# SCons refuses an option that the project does not declare.
if grep -Eqs "[\"']--prefix[\"']" [Ss][Cc]onstruct; then set -- "--prefix=$prefix" "$@"; fi

case $task in
configure)
    start_configuring SCons
    install -D "${0%/*}/scons_site.py" ~/.scons/site_scons/site_init.py
    # SCons has no step that only configures. Asked to build its own build file, it only reads that.
    scons "$@" [Ss][Cc]onstruct
    ;;
compile) scons "$@" ;;
install)
    attempt scons "$@" install && exit
    grep -q "Do not know how to make File target .install'" "$held_errors" || fail_with_held_errors 2
    ;;
esac
