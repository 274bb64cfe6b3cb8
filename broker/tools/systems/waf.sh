#!/bin/bash
# Runs the project's own waf, or else one that a dependency has installed.
# Usage: waf.sh COMMAND [OPTION]...

# shellcheck source=broker/tools/systems/common.sh
. "${0%/*}/common.sh"

waf=(waf)
if [[ -f waf ]]; then waf=(python3 ./waf); fi
if [[ $1 == configure ]]; then
    start_configuring waf
    # The first run unpacks waf's library. Old versions use a file mode and a module that
    # Python has since dropped.
    "${waf[@]}" --version >/dev/null 2>&1
    find . -path '*waflib/*.py' -exec sed -Ei -e "s/'rU'/'r'/" \
        -e '/^import /s/, *imp\b//' -e 's/\bimp\.new_module\(/type(os)(/' {} +
    export CFLAGS=-O2 CXXFLAGS=-O2
fi
"${waf[@]}" "$@"
