//! The gate only ever reports an error as text, so one boxed type serves for all errors.

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
