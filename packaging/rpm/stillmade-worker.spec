# packaging/build has already compiled and laid out the files, in the folder that the macro "staged" names.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w3.zstdio
%global sockets stillmade-supervisor.socket stillmade-broker.socket

Name:           stillmade-worker
Version:        @VERSION@
Release:        1
Summary:        Builds and runs untrusted software for a StillMade host
License:        LicenseRef-Proprietary
Group:          System/Daemons
Packager:       The stillmade-worker maintainers <maintainers@stillmade.invalid>
Requires:       systemd >= 257, (dbus-broker or dbus-daemon or dbus-1), /usr/bin/mount
Requires:       ca-certificates, coreutils, python3 >= 3.11
Requires(post): systemd >= 257
# These packages are needed only to build a runtime.
Recommends:     mmdebstrap, erofs-utils, debian-keyring, openssl

%description
The worker runs each job in a sandbox with fixed limits, made of a systemd
unit, Landlock and seccomp, and returns its outputs with a signed receipt.
It needs Linux 6.12 or later.

%install
cp -a %{staged}/. %{buildroot}

%pre
# Running jobs get 90 seconds to end. The new broker records any that remain as interrupted.
if [ "$1" -gt 1 ] && systemctl is-active --quiet stillmade-broker.service 2>/dev/null; then
    timeout 100 stillmadectl drain --timeout 90 >/dev/null 2>&1 ||
        echo "stillmade-worker: jobs that have not ended will be interrupted" >&2
fi

%post
systemd-sysusers stillmade-worker.conf
systemd-tmpfiles --create /usr/lib/tmpfiles.d/stillmade-worker.conf
journalctl --update-catalog
# "stillmadectl setup" enables the sockets. Restarting a socket unit also restarts its service.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart %{sockets}
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl disable --quiet %{sockets}
    if [ -d /run/systemd/system ]; then
        # The mount units are listed so that this command waits until the runtimes are unmounted.
        systemctl stop %{sockets} stillmade-broker.service stillmade-supervisor.service \
            'run-stillmade-runtimes-*.mount'
        # This removes the slices of the ended jobs. Stopping the slice in the command above could
        # unload a runtime's mount unit, and make that command fail.
        systemctl stop stillmade-jobs.slice
    fi
fi

%postun
# /var/lib/stillmade stays, with the projects, receipts, runtimes and keys.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
fi

%files
%dir /etc/stillmade
%dir /etc/stillmade/recipes
%dir /etc/stillmade/runtime-keys
%config(noreplace) /etc/stillmade/worker.toml
/usr/bin/stillmadectl
/usr/lib/systemd/catalog/*
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/lib/tmpfiles.d/*
/usr/libexec/stillmade
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/stillmade
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/stillmade-worker
%doc /usr/share/man/man*/*

%changelog
* @DAY@ The stillmade-worker maintainers <maintainers@stillmade.invalid> - @VERSION@-1
- See README.md for what this version does.
