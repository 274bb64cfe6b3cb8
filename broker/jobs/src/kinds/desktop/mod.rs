//! Desktop actions: their packages, their documents, and the job that renders a document.

mod adapter;
mod document;
mod packages;
mod render;
mod tools;

pub use self::{
    document::import_document,
    packages::seal_package,
    tools::{accept_tool, list_tools},
};
