//! What the worker's processes say to each other and to the journal. It holds no decisions.

mod digest;
mod identifier;
mod path;
pub mod tree;

pub use digest::{Digest, HashingWriter};
pub use identifier::{CaptureId, ExecutionId, Invalid, Name, RequestId, RunId};
pub use path::RelativePath;
