//! The display of an interactive run, which is a second unit beside the job, and the channels
//! through which the job, the display and the broker talk.

use crate::Role;

/// The display's only command. It writes to its standard output once it can show a window.
pub const COMMAND: [&str; 5] =
    ["sh", "-ec", include_str!("display.sh"), "display", include_str!("maximize.py")];

/// The screen's width in pixels, until the person who edits asks for another size.
pub const INITIAL_WIDTH: u16 = 1280;

/// The variables that the job and the display both get in an interactive run.
pub const ENVIRONMENT: [(&str, &str); 5] = [
    ("DISPLAY", ":0"),
    ("LIBGL_ALWAYS_SOFTWARE", "1"),
    // A sandbox has no D-Bus. Without these variables, toolkits try to start a bus and wait for it.
    ("DBUS_SESSION_BUS_ADDRESS", "disabled:"),
    ("GSETTINGS_BACKEND", "memory"),
    ("NO_AT_BRIDGE", "1"),
];

/// An empty folder on the worker. The broker gets a private copy of the folder with a run's
/// channels mounted inside, so one Landlock rule covers the channels of every run.
pub const CHANNELS_FOLDER: &str = "/run/stillmade/channels";
pub const CHANNEL_BYTES: u64 = 128 << 10;
pub const CHANNEL_INODES: u64 = 16;

/// A channel is a tiny tmpfs for sockets and request files. Only its writer mounts it writable.
pub struct Channel {
    /// The name of the channel's folder in [`CHANNELS_FOLDER`].
    pub name: &'static str,
    /// Where the channel is mounted for each of `roles`.
    pub point: &'static str,
    pub roles: &'static [Role],
    /// The role that may write to the channel, or `None` if the broker writes to it.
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

/// The name of the VNC server's socket in the [`VNC`] channel.
pub const VNC_SOCKET: &str = "display.sock";

#[test]
fn the_script_listens_where_the_broker_connects() {
    assert!(COMMAND[2].contains(&format!("-rfbunixpath {}/{VNC_SOCKET} ", VNC.point)));
    assert!(COMMAND[2].contains(&format!("-geometry {INITIAL_WIDTH}x")));
}
