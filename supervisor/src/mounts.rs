//! Makes a run's scratch, and attaches it and the staged trees to a held unit.
//!
//! It all happens on one short-lived thread, in a mount namespace that dies with the thread. So
//! scratch is in no mount table but the job's, and lives exactly as long as it is held open.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{PermissionsExt, chown},
    },
    path::{Path, PathBuf},
};

use nix::{
    sched::{CloneFlags, setns, unshare},
    unistd::sethostname,
};
use rustix::{
    fs::CWD,
    io::Errno,
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags,
        MoveMountFlags, OpenTreeFlags, UnmountFlags, fsconfig_create, fsconfig_set_string, fsmount,
        fsopen, mount_change, mount_remount, move_mount, open_tree, unmount,
    },
};
use stillmade_policy::{
    Profile,
    layout::{self, TreeMount},
    verdict::Isolated,
};

use crate::{
    error::{Context, Result},
    slots::Account,
};

const ASSEMBLY: &str = "/run/stillmade/assembly";
const INERT: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

pub struct Plan {
    pub profile: Profile,
    pub account: Account,
    pub trees: Vec<(TreeMount, PathBuf)>,
    pub surplus: Vec<String>,
}

/// Returns the job's `/work`, for capture.
pub async fn attach(_: &Isolated, gate: BorrowedFd<'_>, plan: Plan) -> Result<File> {
    let gate = gate.try_clone_to_owned().context("hold the gate")?;
    let (sender, result) = tokio::sync::oneshot::channel();
    let work = move || {
        let attach = || {
            let (work, mounts) = assemble(&plan).context("make scratch")?;
            furnish(&gate, &plan.surplus, mounts)?;
            Ok(work)
        };
        let _ = sender.send(attach());
    };
    std::thread::Builder::new().spawn(work).context("start the mounting thread")?;
    result.await.context("hear from the mounting thread")?
}

/// A mount that is not attached anywhere yet.
struct Loose {
    mount: OwnedFd,
    point: &'static str,
    read_only: bool,
}

fn assemble(Plan { profile, account, trees, .. }: &Plan) -> io::Result<(File, Vec<Loose>)> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let (bytes, inodes) = (profile.limits.scratch_bytes, profile.limits.scratch_inodes);
    let options =
        [("size", &*bytes.to_string()), ("nr_inodes", &inodes.to_string()), ("mode", "700")];
    place(create("tmpfs", &options, INERT)?, ASSEMBLY)?;

    let within = |point: &str| Path::new(ASSEMBLY).join(point.trim_start_matches('/'));
    let make_folder = |point: &str| -> io::Result<PathBuf> {
        let path = within(point);
        fs::create_dir_all(&path)?;
        let is_shared = ![layout::WORK, layout::HOME, "upper"].contains(&point);
        fs::set_permissions(&path, Permissions::from_mode(if is_shared { 0o1777 } else { 0o755 }))?;
        chown(&path, Some(account.uid), Some(account.gid))?;
        Ok(path)
    };
    let mut mounts = Vec::new();
    let mut add = |mount, point, read_only| mounts.push(Loose { mount, point, read_only });
    for point in layout::SCRATCH {
        add(clone(&make_folder(point)?)?, point, false);
    }
    let texts = layout::account_files(account.uid, account.gid);
    for (point, text) in layout::ACCOUNT_FILES.into_iter().zip(texts) {
        let path = within(&point.replace('/', "-"));
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o644))?;
        add(clone(&path)?, point, true);
    }
    for (tree, path) in trees {
        add(clone(path)?, tree.path(), true);
        if *tree == TreeMount::Src && profile.overlays_source {
            make_folder(layout::SOURCE_OVERLAY)?;
            let (upper, work) = (make_folder("upper")?, within("overlay"));
            fs::create_dir(&work)?;
            let [lower, upper, work] = [path, &upper, &work].map(|path| path.to_string_lossy());
            // `redirect_dir` lets the job rename a folder of its source.
            let options = [
                ("lowerdir", &*lower),
                ("upperdir", &upper),
                ("workdir", &work),
                ("redirect_dir", "on"),
            ];
            add(create("overlay", &options, INERT)?, layout::SOURCE_OVERLAY, false);
        }
    }
    let inert_devices = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    // Terminals come from one pool for the whole worker.
    add(create("devpts", &[("max", "32"), ("ptmxmode", "666")], inert_devices)?, "/dev/pts", false);
    Ok((File::open(within(layout::WORK))?, mounts))
}

/// Joins the unit, for the rest of this thread's life, and completes its view.
fn furnish(gate: &OwnedFd, surplus: &[String], mounts: Vec<Loose>) -> Result<()> {
    setns(gate, CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS).context("enter the unit")?;
    sethostname(layout::HOSTNAME).context("name the job's host")?;
    // From here on, nothing that the worker mounts can appear in the job.
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("stop mount propagation")?;
    for point in surplus {
        match unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            // It went with its parent. In any case, the verdict on the final table decides.
            Ok(()) | Err(Errno::NOENT | Errno::INVAL) => {}
            Err(error) => return Err(error).context(format!("unmount {point}")),
        }
    }
    let sealed = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    mount_remount("/sys", sealed | MountFlags::NOEXEC, "").context("make /sys read-only")?;
    for Loose { mount, point, read_only } in mounts {
        place(mount, point).context(format!("attach {point}"))?;
        if read_only {
            mount_remount(point, sealed, "").context(format!("make {point} read-only"))?;
        }
    }
    Ok(())
}

fn create(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let named = |error: Errno| io::Error::other(format!("{kind}: {error}"));
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC).map_err(named)?;
    for (key, value) in options {
        fsconfig_set_string(&context, *key, *value).map_err(named)?;
    }
    fsconfig_create(&context).map_err(named)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags).map_err(named)
}

fn clone(path: &Path) -> io::Result<OwnedFd> {
    Ok(open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?)
}

fn place(mount: OwnedFd, point: &str) -> io::Result<()> {
    Ok(move_mount(mount.as_fd(), "", CWD, point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}
