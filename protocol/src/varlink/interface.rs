//! What a varlink interface, its methods and its calls look like in Rust.

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::json;

pub const MAX_REQUEST_BYTES: usize = 4 << 20;
/// This limit is above the largest job result, which is two logs and the typed outputs with every
/// byte escaped.
pub const MAX_REPLY_BYTES: usize = 32 << 20;

/// The requests of one interface, as an enum with a variant for each method.
pub trait Interface: Sized + Send + 'static {
    const NAME: &'static str;
    /// The text of the `.varlink` file, which introspection returns unchanged.
    const DESCRIPTION: &'static str;
    /// The most file descriptors that a message may carry. The kernel closes any further ones.
    const MAX_DESCRIPTORS: usize;
    type Error: Serialize + DeserializeOwned + fmt::Display + From<json::Error>;

    /// Parses a call's parameters, or returns `None` if the interface has no such method.
    fn parse(method: &str, parameters: &str) -> Option<Result<Self, json::Error>>;
    fn too_large(limit: u64) -> Self::Error;
}

/// The parameters of one method.
pub trait Method: Serialize {
    const NAME: &'static str;
    type Interface: Interface;
    type Reply: Serialize + DeserializeOwned;
}

/// What a caller expects back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Reply,
    /// The caller accepts any number of replies.
    More,
    /// Raw bytes follow the reply.
    Upgrade,
    /// The caller wants no reply.
    Oneway,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Empty {}

/// Ties each method's parameters to its reply, and gathers the methods into the enum `Request`. The
/// code that the build script generates calls this macro once for each interface.
macro_rules! interface {
    ($name:literal, descriptors: $descriptors:literal, $($method:ident -> $reply:ty,)*) => {
        #[derive(Debug)]
        pub enum Request {
            $($method(Box<$method>),)*
        }

        impl $crate::varlink::interface::Interface for Request {
            const NAME: &'static str = $name;
            const DESCRIPTION: &'static str =
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/interfaces/", $name, ".varlink"));
            const MAX_DESCRIPTORS: usize = $descriptors;
            type Error = Error;

            fn parse(method: &str, parameters: &str) -> Option<Result<Self, $crate::json::Error>> {
                match method {
                    $(stringify!($method) => {
                        Some($crate::json::decode(parameters).map(Self::$method))
                    })*
                    _ => None,
                }
            }

            fn too_large(limit: u64) -> Error {
                Error::RequestTooLarge { limit }
            }
        }

        impl From<$crate::json::Error> for Error {
            fn from($crate::json::Error { field, reason }: $crate::json::Error) -> Self {
                Self::InvalidRequest { field, reason }
            }
        }

        impl Error {
            pub fn invalid(field: impl std::fmt::Display, reason: impl std::fmt::Display) -> Self {
                $crate::json::Error::new(field, reason).into()
            }
        }

        $(impl $crate::varlink::interface::Method for $method {
            const NAME: &'static str = concat!($name, ".", stringify!($method));
            type Interface = Request;
            type Reply = $reply;
        })*
    };
}
pub(crate) use interface;
