//! The system calls that a job may make.
//!
//! An unlisted call fails with `ENOSYS`, which makes C libraries fall back to an older call. These
//! are left out on purpose: mounts and namespaces, `clone3` (a filter cannot read its flags), most
//! of `ptrace`, `process_vm_*`, io_uring, keyrings, BPF, perf, `userfaultfd`, file handles,
//! modules, and setting clocks.

use libc::*;

#[rustfmt::skip]
pub const ALLOWED: &[&[c_long]] = &[
    // Descriptors.
    &[SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv,
      SYS_pwritev, SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup,
      SYS_dup3, SYS_fcntl, SYS_flock, SYS_ioctl, SYS_pipe2, SYS_splice, SYS_tee,
      SYS_copy_file_range, SYS_sendfile, SYS_fadvise64, SYS_readahead, SYS_memfd_create],
    // Files. Landlock and the mounts decide which files a job can reach.
    &[SYS_openat, SYS_openat2, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs,
      SYS_faccessat, SYS_faccessat2, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir,
      SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat,
      SYS_symlinkat, SYS_readlinkat, SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat,
      SYS_umask, SYS_utimensat, SYS_truncate, SYS_ftruncate, SYS_fallocate, SYS_fsync,
      SYS_fdatasync, SYS_sync_file_range, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr,
      SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr,
      SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr],
    // Memory.
    &[SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync,
      SYS_mincore, SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall,
      SYS_membarrier, SYS_get_mempolicy],
    // Processes and threads, which the PID namespace bounds.
    &[SYS_clone, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid,
      SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid,
      SYS_pidfd_open, SYS_set_tid_address, SYS_set_robust_list, SYS_get_robust_list, SYS_rseq,
      SYS_futex, SYS_prctl, SYS_personality, SYS_getrlimit, SYS_setrlimit, SYS_prlimit64,
      SYS_getrusage, SYS_times],
    // Scheduling, within the cgroup's quota.
    &[SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getparam,
      SYS_sched_setparam, SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_getattr,
      SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_sched_rr_get_interval,
      SYS_getpriority, SYS_setpriority, SYS_ioprio_get, SYS_getcpu],
    // Identity. Without capabilities, the setters can only confirm what already holds.
    &[SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid,
      SYS_getgroups, SYS_capget, SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid,
      SYS_setresuid, SYS_setresgid, SYS_setfsuid, SYS_setfsgid],
    // Signals.
    &[SYS_kill, SYS_tkill, SYS_tgkill, SYS_pidfd_send_signal, SYS_rt_sigaction,
      SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend,
      SYS_rt_sigtimedwait, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_sigaltstack,
      SYS_signalfd4, SYS_restart_syscall],
    // Time and waiting.
    &[SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_gettimeofday, SYS_nanosleep,
      SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime,
      SYS_timer_getoverrun, SYS_timer_delete, SYS_timerfd_create, SYS_timerfd_settime,
      SYS_timerfd_gettime, SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl,
      SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2, SYS_inotify_init1, SYS_inotify_add_watch,
      SYS_inotify_rm_watch],
    // Sockets, which reach only the job's own loopback and scratch.
    &[SYS_socket, SYS_socketpair, SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect,
      SYS_shutdown, SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto,
      SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg],
    // System V IPC, which the IPC namespace bounds.
    &[SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop,
      SYS_semctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl],
    // Facts about the machine, and ways for a job to confine itself further.
    &[SYS_uname, SYS_sysinfo, SYS_getrandom, SYS_seccomp, SYS_landlock_create_ruleset,
      SYS_landlock_add_rule, SYS_landlock_restrict_self],
    // Older spellings of the above, which newer architectures never had.
    #[cfg(target_arch = "x86_64")]
    &[SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_getdents, SYS_mkdir, SYS_rmdir,
      SYS_mknod, SYS_unlink, SYS_rename, SYS_link, SYS_symlink, SYS_readlink, SYS_chmod,
      SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat, SYS_dup2, SYS_pipe, SYS_fork,
      SYS_vfork, SYS_getpgrp, SYS_arch_prctl, SYS_pause, SYS_alarm, SYS_time, SYS_poll,
      SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_signalfd, SYS_inotify_init],
];

/// A test on one argument. Of an `int`, the kernel reads only the low 32 bits.
#[derive(Clone, Copy)]
pub enum Test {
    Is(u8, c_int),
    IsNot(u8, c_int),
    HasFlag(u8, c_int),
    IsNotNull(u8),
}

use Test::{HasFlag, Is, IsNot, IsNotNull};

/// A table of system calls with conditions on their arguments. A row applies when all of its tests
/// hold.
pub type Uses = &'static [(c_long, &'static [Test])];

/// These calls are allowed only with the listed arguments.
pub const ALLOWED_IN_PART: Uses = &[
    // LeakSanitizer, which AddressSanitizer includes, stops a program's threads at its exit and
    // reads their registers. None of these requests changes the tracee, and Landlock lets a job
    // attach only to its own processes.
    (SYS_ptrace, &[Is(0, PTRACE_ATTACH as c_int)]),
    (SYS_ptrace, &[Is(0, PTRACE_GETREGSET as c_int)]),
    #[cfg(target_arch = "x86_64")]
    (SYS_ptrace, &[Is(0, PTRACE_GETREGS as c_int)]),
    (SYS_ptrace, &[Is(0, PTRACE_CONT as c_int)]),
    (SYS_ptrace, &[Is(0, PTRACE_DETACH as c_int)]),
];

/// These uses of otherwise allowed calls fail with `EPERM`.
pub const REFUSED: Uses = &[
    // A new user namespace would give the job capabilities. Every other kind of namespace needs a
    // capability.
    (SYS_clone, &[HasFlag(0, CLONE_NEWUSER)]),
    // Some families, such as vsock, ignore network namespaces.
    (SYS_socket, &[IsNot(0, AF_UNIX), IsNot(0, AF_INET), IsNot(0, AF_INET6), IsNot(0, AF_NETLINK)]),
    (SYS_socketpair, &[IsNot(0, AF_UNIX)]),
    // `getaddrinfo` lists interfaces through the routing protocol, and needs no other.
    (SYS_socket, &[Is(0, AF_NETLINK), IsNot(2, NETLINK_ROUTE)]),
    // Rarer Internet protocols would make the worker's kernel load their modules.
    (SYS_socket, &[Is(0, AF_INET), IsNot(2, 0), IsNot(2, IPPROTO_TCP), IsNot(2, IPPROTO_UDP)]),
    (SYS_socket, &[Is(0, AF_INET6), IsNot(2, 0), IsNot(2, IPPROTO_TCP), IsNot(2, IPPROTO_UDP)]),
    // Setting a line discipline can load a kernel module, and a job has no reason to inject input
    // into a terminal.
    (SYS_ioctl, &[Is(1, TIOCSETD as c_int)]),
    (SYS_ioctl, &[Is(1, TIOCSTI as c_int)]),
    // The gate has the job's UID, so the job could otherwise lower the gate's limit on descriptors.
    (SYS_prlimit64, &[IsNot(0, 0)]),
];

/// These uses report success and do nothing.
pub const IGNORED: Uses = &[
    // The core size limit must stay at exactly 1, the only value that keeps a crash from the
    // worker's core dump helper. Scripts often set the limit to 0, and should not fail for that.
    (SYS_setrlimit, &[Is(0, RLIMIT_CORE as c_int)]),
    (SYS_prlimit64, &[Is(0, 0), Is(1, RLIMIT_CORE as c_int), IsNotNull(2)]),
];
