//! Repositories and bundles come from the real `git` program, which also says what is in them.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod bundles;
mod damage;
mod folders;
mod support;
mod trees;
