//! Creates the channels of a run with a display: tiny tmpfs mounts through which the broker, the
//! job and the display talk. A channel exists only as long as something holds it open.

use std::{io, os::fd::OwnedFd};

use rustix::{
    fs::CWD,
    mount::{MountAttrFlags, MountFlags, OpenTreeFlags, open_tree},
};
use stillmade_policy::{
    Role,
    display::{CHANNEL_BYTES, CHANNEL_INODES, CHANNELS, CHANNELS_FOLDER, Channel},
};

use crate::{
    error::{Context, Result},
    mounts::{self, DetachedMount, SEALED},
};

const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID
    .union(MountAttrFlags::MOUNT_ATTR_NODEV)
    .union(MountAttrFlags::MOUNT_ATTR_NOEXEC)
    .union(MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW);
const READ_ONLY: MountFlags = SEALED.union(MountFlags::NOEXEC).union(MountFlags::NOSYMFOLLOW);

/// Returns a folder with every channel for the broker, and the mounts that each role is to get.
pub async fn make(broker_uid: u32) -> Result<(OwnedFd, Vec<(Role, DetachedMount)>)> {
    mounts::in_own_namespace(move || assemble(broker_uid).context("make the channels")).await
}

fn assemble(broker_uid: u32) -> io::Result<(OwnedFd, Vec<(Role, DetachedMount)>)> {
    let mut views = Vec::new();
    for Channel { name, point, roles, writer } in CHANNELS {
        // An X server requires its folder to be sticky and owned by root. Read-only mounts, not the
        // mode, keep other roles from writing.
        let (uid, mode) = if writer.is_some() { (0, "1777") } else { (broker_uid, "755") };
        let [uid, bytes, inodes] =
            [uid.into(), CHANNEL_BYTES, CHANNEL_INODES].map(|it: u64| it.to_string());
        let options = [("size", &*bytes), ("nr_inodes", &inodes), ("uid", &uid), ("mode", mode)];
        let folder = format!("{CHANNELS_FOLDER}/{name}");
        mounts::place(mounts::create("tmpfs", &options, INERT)?, &folder)?;
        for role in roles {
            let restriction = (writer != Some(*role)).then_some(READ_ONLY);
            views.push((
                *role,
                DetachedMount { mount: mounts::clone(folder.as_ref())?, point, restriction },
            ));
        }
    }
    let whole = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    Ok((open_tree(CWD, CHANNELS_FOLDER, whole)?, views))
}
