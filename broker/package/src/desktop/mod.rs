//! StillMade's own packages that declare a desktop action. `docs/desktop.md` describes the format.

mod folder;
mod invocation;
mod manifest;
mod mapping;
mod package;

pub use self::{
    folder::{MANIFEST_FILE, MAX_PACKAGE_BYTES, assemble},
    invocation::Invocation,
    package::{DesktopPackage, is_declared, wrong_route},
};
