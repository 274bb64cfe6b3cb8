#!/bin/bash
# Configures a project that uses Autoconf.
# Usage: autotools.sh CONFIGURE_AC shipped|regenerate [ARGUMENT FOR CONFIGURE]...

# shellcheck source=broker/tools/systems/common.sh
. "${0%/*}/common.sh"

input=$1 mode=$2
shift 2

uses() { grep -Eq "^[^#]*($1)" "$input"; }

# Some projects' scripts fetch or generate files that autoreconf knows nothing of.
run_own_bootstrap() {
    local script
    for script in autogen.sh bootstrap bootstrap.sh autogen; do
        if [[ -f $script ]]; then
            NOCONFIGURE=1 attempt run_script "$script" && [[ -s configure ]]
            return
        fi
    done
    return 1
}

run_autoreconf() {
    local folder auxiliary
    if uses AM_GLIB_GNU_GETTEXT; then glib-gettextize --force --copy || return; fi
    if uses '(IT|AC)_PROG_INTLTOOL'; then intltoolize --force --copy --automake || return; fi
    if uses GTK_DOC_CHECK; then gtkdocize --copy || return; fi
    # Only autopoint brings config.rpath, and it runs only for a project that names a version.
    auxiliary=$(sed -En 's/^AC_CONFIG_AUX_DIR\(\[?([^])]+).*/\1/p' "$input")
    mkdir -p m4 "${auxiliary:=.}"
    if [[ -f /usr/share/gettext/config.rpath && ! -e $auxiliary/config.rpath ]]; then
        cp /usr/share/gettext/config.rpath "$auxiliary"
    fi
    for folder in m4 macros config autoconf; do
        if [[ -d $folder ]]; then export ACLOCAL_PATH=${ACLOCAL_PATH:+$ACLOCAL_PATH:}$PWD/$folder; fi
    done
    # Automake insists on these files, and on warnings that are newer than most projects.
    if [[ -f Makefile.am ]]; then touch -a NEWS README AUTHORS ChangeLog; fi
    sed -i '/AM_INIT_AUTOMAKE/s/-Werror//' "$input"
    autoreconf --force --install
}

# A copy from before the machine's architecture existed refuses to run.
refresh_config_guess() {
    local name
    for name in config.guess config.sub; do
        if [[ -f /usr/share/misc/$name ]]; then
            find . -name "$name" -exec cp --remove-destination "/usr/share/misc/$name" {} \;
        fi
    done
}

# "checking for x... no" is also said of functions. Only the search for a program runs no command,
# so in config.log its result follows at once. Autoconf's and Libtool's own searches are left out.
report_missing_programs() {
    [[ -f config.log ]] || return 0
    awk '
        / result: no$/ && name != "" { print "-- stillmade: without program " name }
        { name = "" }
        /^configure:[0-9]+: checking for [a-z][a-zA-Z0-9_.+-]*$/ { name = $4 }
        name ~ /^(gawk|dlltool|mt|sysroot|dumpbin|link|g77|f77|gmsgfmt)$|\.h$/ { name = "" }
    ' config.log
}

start_configuring Autotools
if [[ $mode == regenerate ]]; then
    rm -f configure
    run_own_bootstrap || run_autoreconf || fail_with_held_errors $?
fi
refresh_config_guess
find . -type f \( -name configure -o -name install-sh -o -name mkinstalldirs -o -name missing \) \
    ! -perm -u+x -exec chmod +x {} +
CONFIG_SHELL=/bin/bash bash ./configure "$@"
status=$?
report_missing_programs
exit $status
