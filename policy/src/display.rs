//! The second role of an interactive run, and the folders through which its parts meet.

use crate::Role;

/// The display's only command. It writes to its standard output once it can show a window.
pub const COMMAND: [&str; 3] = ["sh", "-ec", include_str!("display.sh")];

/// The screen has this many pixels across, until its editor asks for another size.
pub const INITIAL_WIDTH: u16 = 1280;

/// What both roles add to their environment.
pub const ENVIRONMENT: [(&str, &str); 5] = [
    ("DISPLAY", ":0"),
    ("LIBGL_ALWAYS_SOFTWARE", "1"),
    // There is no bus. Without these, toolkits try to start one, and wait for it.
    ("DBUS_SESSION_BUS_ADDRESS", "disabled:"),
    ("GSETTINGS_BACKEND", "memory"),
    ("NO_AT_BRIDGE", "1"),
];

/// An empty folder on the worker. The broker gets a private copy of it, with a run's channels
/// mounted below, so that one Landlock rule on it covers every run.
pub const CHANNELS_FOLDER: &str = "/run/stillmade/channels";
pub const CHANNEL_BYTES: u64 = 128 << 10;
pub const CHANNEL_INODES: u64 = 16;

/// A tiny tmpfs for sockets and requests. A role that does not write it sees it read-only.
pub struct Channel {
    /// Its name below [`CHANNELS_FOLDER`].
    pub name: &'static str,
    /// Where `roles` find it.
    pub point: &'static str,
    pub roles: &'static [Role],
    /// `None` is the broker.
    pub writer: Option<Role>,
}

pub const ADAPTER: Channel =
    Channel { name: "adapter", point: "/run/stillmade-adapter", roles: &[Role::Job], writer: None };

pub const VNC: Channel = Channel {
    name: "vnc",
    point: "/tmp/vnc",
    roles: &[Role::Display],
    writer: Some(Role::Display),
};

const X11: Channel = Channel {
    name: "x11",
    point: "/tmp/.X11-unix",
    roles: &[Role::Job, Role::Display],
    writer: Some(Role::Display),
};

pub const CHANNELS: [Channel; 3] = [ADAPTER, VNC, X11];

/// In [`VNC`].
pub const VNC_SOCKET: &str = "display.sock";

#[test]
fn the_script_listens_where_the_broker_connects() {
    assert!(COMMAND[2].contains(&format!("-rfbunixpath {}/{VNC_SOCKET} ", VNC.point)));
    assert!(COMMAND[2].contains(&format!("-geometry {INITIAL_WIDTH}x")));
}
