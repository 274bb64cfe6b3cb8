#!/bin/bash
# Compiles, tests or installs with Make.
# Usage: run-make.sh compile JOBS [ARGUMENT FOR MAKE]...
#        run-make.sh test [ARGUMENT FOR MAKE]...
#        run-make.sh install ROOT_VARIABLE ROOT PREFIX [ARGUMENT FOR MAKE]...

# shellcheck source=broker/tools/systems/common.sh
. "${0%/*}/common.sh"

makefiles=(--include='*[Mm]akefile*' --include='*.mk' --include='*.mak' --include='*.make'
    --include='Make.*' --include='Rules*' --include='*.inc')

# A Makefile's own assignment overrides the environment, unless it is only a default.
optimize_by_default() {
    local name
    for name in CFLAGS CXXFLAGS; do
        if ! grep -rEq "${makefiles[@]}" "\b$name\s*\?=|ifndef\s+$name\b" .; then export "$name=-O2"; fi
    done
}

lacks_target() { grep -Eq "^make: \*\*\* No rule to make target '$1'\.|^make: \*\*\* No targets" "$held_errors"; }

compile() {
    local jobs=$1
    shift
    # Many Makefiles omit dependencies that only a parallel build needs. The file that a failed rule
    # began must go, or the second try would take it for finished.
    attempt make "-j$jobs" --eval=.DELETE_ON_ERROR: "$@" && return
    ((jobs > 1)) || fail_with_held_errors 2
    echo "-- The parallel build failed, so Make runs again with one job"
    make "$@"
}

run_tests() {
    local target
    # Automake writes a "check" target even for a project without tests.
    if [[ ! -f Makefile.am ]] || grep -rEq --include='*.am' 'TESTS|check-local|^(check|test)\s*:' .; then
        for target in check test; do
            attempt make "$@" "$target" && return
            lacks_target "$target" || fail_with_held_errors 2
        done
    fi
    echo "stillmade: the project has no tests" >&2
    return 1
}

# A program that is called by its full path would bypass the worker's stand-in. Each file keeps its
# date, so that nothing is built again.
use_stand_ins() {
    local file date programs='(/usr)?/s?bin/(install|cp|mv|ln|mkdir|rm|chmod|chown|chgrp|ldconfig)'
    while IFS= read -r -d '' file; do
        date=$(stat --format=%y "$file")
        sed -Ei "s#(^|[[:space:]=@;(-])$programs([[:space:];]|\$)#\1\3\4#g" "$file"
        touch --date="$date" "$file"
    done < <(grep -rlEZ "${makefiles[@]}" "$programs" .)
}

# The worker finds by itself only the packages that binaries need.
list_perl_modules() {
    [[ -f Makefile.PL && -f MYMETA.json ]] || return 0
    mkdir -p "$1/share/stillmade"
    perl -MCPAN::Meta -MModule::Metadata -le '
        my $needs = CPAN::Meta->load_file("MYMETA.json")->effective_prereqs;
        print Module::Metadata->find_module_by_name($_) // ""
            for sort $needs->requirements_for("runtime", "requires")->required_modules
    ' >"$1/share/stillmade/system-files"
}

install_files() {
    local variable=$1 root=$2 prefix=$3 first_errors
    shift 3
    use_stand_ins
    attempt make "$@" "$variable=$root" install && return
    if lacks_target install; then return; fi
    # No stand-in sees a shell's own `cd` or `>`, but a rule that ignores DESTDIR may heed the prefix.
    first_errors=$(<"$held_errors")
    echo "-- The install failed, so Make runs again with the install root in the prefix"
    find "$root" ! -type d -delete
    attempt make "$@" "PREFIX=$root$prefix" "prefix=$root$prefix" install && return
    echo "$first_errors" >&2
    fail_with_held_errors 2
}

optimize_by_default
case $1 in
compile) compile "${@:2}" ;;
test) run_tests "${@:2}" ;;
install) install_files "${@:2}" && list_perl_modules "$3$4" ;;
esac
