//! The driver only ever prints an error, so one boxed type serves every step.

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
