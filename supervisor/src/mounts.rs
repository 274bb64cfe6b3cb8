//! Creates a run's scratch, the one tmpfs that holds everything a job can write, and attaches
//! scratch and the staged trees to the run's units.
//!
//! The work is done on short-lived threads, in a mount namespace in which no process stays. Scratch
//! therefore appears only in the job's mount table, and exists only as long as something holds it
//! open.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{FileExt, MetadataExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    sync::Arc,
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
    Profile, Role, cores,
    layout::{self, TreeMount},
    verdict::Isolated,
};

use crate::{
    account::Account,
    error::{Context, Result},
    gate::Gate,
};

const ASSEMBLY: &str = "/run/stillmade/assembly";
const CORE_LIST: &str = "/run/stillmade/assembly/cores";
const INERT: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const SEALED: MountFlags =
    MountFlags::RDONLY.union(MountFlags::NOSUID).union(MountFlags::NODEV);

/// The mounts to add to and remove from one role's unit, with the pidfd of the unit's gate.
pub struct RoleMounts {
    pub role: Role,
    pub account: Account,
    pub gate: OwnedFd,
    pub channels: Vec<DetachedMount>,
    pub surplus: Vec<String>,
}

/// A mount that is not attached anywhere yet.
pub struct DetachedMount {
    pub mount: OwnedFd,
    pub point: &'static str,
    /// If set, the mount is remounted with these flags once it is attached.
    pub restriction: Option<MountFlags>,
}

pub struct Scratch {
    /// The job's `/work`.
    pub work: File,
    pub device: u64,
    /// The mount namespace in which the whole tmpfs is mounted. An overlay can be created only
    /// there.
    assembly: Arc<File>,
    /// The file that every role sees at [`cores::ONLINE_FILE`]. It is empty until the run is
    /// released.
    core_list: File,
}

/// Creates scratch, and gives each unit every mount except the staged trees. Each role gets its own
/// folders in the one tmpfs.
pub async fn set_up(
    _: &[Isolated],
    profile: Profile,
    mut views: Vec<RoleMounts>,
) -> Result<Scratch> {
    in_own_namespace(move || {
        let (scratch, mounts) = assemble(&profile, &mut views).context("make scratch")?;
        views.iter().zip(mounts).try_for_each(|(view, mounts)| attach_in_unit(view, mounts))?;
        Ok(scratch)
    })
    .await
}

impl Scratch {
    pub fn list_cores(&self, cores: &[usize]) -> Result<()> {
        let list = cores::format_list(cores);
        self.core_list.write_all_at(list.as_bytes(), 0).context("list the job's cores")
    }

    pub async fn attach(
        &self,
        _: &Isolated,
        profile: Profile,
        runtime_root: String,
        job: &Gate,
        trees: Vec<(TreeMount, PathBuf)>,
    ) -> Result<()> {
        let (assembly, gate, account) = (self.assembly.clone(), job.pidfd()?, job.account.clone());
        on_own_thread(move || {
            unshare(CloneFlags::CLONE_FS)
                .and_then(|()| setns(assembly, CloneFlags::CLONE_NEWNS))
                .context("return to scratch")?;
            let mut mounts = mounts_of_trees(&profile, &runtime_root, &account, &trees)
                .context("mount the trees")?;
            setns(gate, CloneFlags::CLONE_NEWNS).context("enter the unit")?;
            if trees.iter().any(|(tree, _)| *tree == TreeMount::Layer) {
                // The layer's `/etc` would hide the account files, so their mounts move on top of it.
                for point in layout::ACCOUNT_FILES {
                    let mount = open_tree(CWD, point, OpenTreeFlags::OPEN_TREE_CLOEXEC);
                    let mount = mount.context(format!("find {point}"))?;
                    mounts.push(DetachedMount { mount, point, restriction: None });
                }
            }
            mounts.into_iter().try_for_each(DetachedMount::attach)?;
            // The trees were cloned from a mount that receives the worker's mount events, which
            // must not reach the job.
            set_propagation(MountPropagationFlags::PRIVATE)
        })
        .await
    }
}

impl DetachedMount {
    fn attach(self) -> Result<()> {
        place(self.mount, self.point).context(format!("attach {}", self.point))?;
        self.restriction.map_or(Ok(()), |flags| restrict(self.point, flags))
    }
}

pub async fn in_own_namespace<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    on_own_thread(|| {
        unshare(CloneFlags::CLONE_NEWNS).context("make a mount namespace")?;
        // The run keeps this copy of the worker's mount table. Unmounts must propagate to the copy,
        // or it would keep the worker's file systems busy.
        set_propagation(MountPropagationFlags::DOWNSTREAM).and_then(|()| work())
    })
    .await
}

/// Runs `work` on a new thread, because a thread that has changed its namespace must not return to
/// a pool.
async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    let thread = move || _ = sender.send(work());
    std::thread::Builder::new().spawn(thread).context("start the mounting thread")?;
    result.await.context("hear from the mounting thread")?
}

fn assemble(
    profile: &Profile,
    views: &mut [RoleMounts],
) -> io::Result<(Scratch, Vec<Vec<DetachedMount>>)> {
    let (bytes, inodes) = (profile.limits.scratch_bytes, profile.limits.scratch_inodes);
    let options =
        [("size", &*bytes.to_string()), ("nr_inodes", &inodes.to_string()), ("mode", "700")];
    place(create("tmpfs", &options, INERT)?, ASSEMBLY)?;
    let core_list = File::create(CORE_LIST)?;
    core_list.set_permissions(Permissions::from_mode(0o644))?;
    let mounts = views.iter_mut().map(mounts_of_role).collect::<io::Result<_>>()?;
    let work = File::open(within(Role::Job, layout::WORK))?;
    let assembly = File::open("/proc/thread-self/ns/mnt")?.into();
    Ok((Scratch { device: work.metadata()?.dev(), work, assembly, core_list }, mounts))
}

fn within(role: Role, point: &str) -> PathBuf {
    Path::new(ASSEMBLY).join(role.name()).join(point.trim_start_matches('/'))
}

fn make_folder(role: Role, account: &Account, point: &str) -> io::Result<PathBuf> {
    let path = within(role, point);
    fs::create_dir_all(&path)?;
    let is_shared = ![layout::WORK, layout::HOME, "upper"].contains(&point);
    fs::set_permissions(&path, Permissions::from_mode(if is_shared { 0o1777 } else { 0o755 }))?;
    chown(&path, Some(account.uid), Some(account.gid))?;
    Ok(path)
}

fn mounts_of_role(
    RoleMounts { role, account, channels, .. }: &mut RoleMounts,
) -> io::Result<Vec<DetachedMount>> {
    let mut mounts = Vec::new();
    let mut add =
        |mount, point, restriction| mounts.push(DetachedMount { mount, point, restriction });
    for point in layout::SCRATCH {
        add(clone(&make_folder(*role, account, point)?)?, point, None);
    }
    let texts = layout::account_files(account.uid, account.gid);
    for (point, text) in layout::ACCOUNT_FILES.into_iter().zip(texts) {
        let path = within(*role, &point.replace('/', "-"));
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o644))?;
        add(clone(&path)?, point, Some(SEALED));
    }
    add(clone(CORE_LIST.as_ref())?, cores::ONLINE_FILE, Some(SEALED));
    let inert_devices = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    // Limit the job's pseudo-terminals, because they come from one pool for the whole worker.
    add(create("devpts", &[("max", "32"), ("ptmxmode", "666")], inert_devices)?, "/dev/pts", None);
    // A channel that is mounted inside scratch needs a folder as its mount point.
    channels.iter().try_for_each(|channel| fs::create_dir_all(within(*role, channel.point)))?;
    mounts.append(channels);
    Ok(mounts)
}

fn mounts_of_trees(
    profile: &Profile,
    runtime_root: &str,
    account: &Account,
    trees: &[(TreeMount, PathBuf)],
) -> io::Result<Vec<DetachedMount>> {
    let mut mounts = Vec::new();
    for (tree, path) in trees {
        if *tree == TreeMount::Layer {
            for point in layout::LAYER_FOLDERS {
                let folders = format!("{}{point}:{runtime_root}{point}", path.display());
                let mount = create("overlay", &[("lowerdir", &folders)], INERT)?;
                mounts.push(DetachedMount { mount, point, restriction: Some(SEALED) });
            }
            continue;
        }
        mounts.push(DetachedMount {
            mount: clone(path)?,
            point: tree.path(),
            restriction: Some(SEALED),
        });
        if *tree == TreeMount::Src && profile.overlays_source {
            make_folder(Role::Job, account, layout::SOURCE_OVERLAY)?;
            let (upper, work) =
                (make_folder(Role::Job, account, "upper")?, within(Role::Job, "overlay"));
            fs::create_dir(&work)?;
            let [lower, upper, work] = [path, &upper, &work].map(|path| path.to_string_lossy());
            // `redirect_dir` lets the job rename a folder of its source.
            let options = [
                ("lowerdir", &*lower),
                ("upperdir", &upper),
                ("workdir", &work),
                ("redirect_dir", "on"),
            ];
            let mount = create("overlay", &options, INERT)?;
            mounts.push(DetachedMount { mount, point: layout::SOURCE_OVERLAY, restriction: None });
        }
    }
    Ok(mounts)
}

/// Enters the unit's namespaces, removes the surplus mounts and attaches `mounts`.
fn attach_in_unit(
    RoleMounts { gate, surplus, .. }: &RoleMounts,
    mounts: Vec<DetachedMount>,
) -> Result<()> {
    setns(gate, CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS).context("enter the unit")?;
    sethostname(layout::HOSTNAME).context("name the job's host")?;
    // From here on, nothing that the worker mounts can appear in the job.
    set_propagation(MountPropagationFlags::PRIVATE)?;
    for point in surplus {
        match unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            // The mount may have gone with its parent. Either way, the final mount table is
            // checked.
            Ok(()) | Err(Errno::NOENT | Errno::INVAL) => {}
            Err(error) => return Err(error).context(format!("unmount {point}")),
        }
    }
    restrict("/sys", SEALED | MountFlags::NOEXEC)?;
    mounts.into_iter().try_for_each(DetachedMount::attach)
}

fn restrict(point: &str, flags: MountFlags) -> Result<()> {
    mount_remount(point, MountFlags::BIND | flags, "").context(format!("make {point} read-only"))
}

fn set_propagation(kind: MountPropagationFlags) -> Result<()> {
    mount_change("/", kind | MountPropagationFlags::REC).context("limit mount propagation")
}

pub fn create(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let named = |error: Errno| io::Error::other(format!("{kind}: {error}"));
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC).map_err(named)?;
    for (key, value) in options {
        fsconfig_set_string(&context, *key, *value).map_err(named)?;
    }
    fsconfig_create(&context).map_err(named)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags).map_err(named)
}

pub fn clone(path: &Path) -> io::Result<OwnedFd> {
    Ok(open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?)
}

pub fn place(mount: OwnedFd, point: &str) -> io::Result<()> {
    Ok(move_mount(mount.as_fd(), "", CWD, point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}
