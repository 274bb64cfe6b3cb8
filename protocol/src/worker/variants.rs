//! Lists the values of a generated enum, so that no other file has to repeat them.

use std::fmt::Display;

use serde::de::{self, DeserializeOwned, value::StrDeserializer};

/// Returns the names that the enum's variants have in JSON.
pub fn variant_names<T: DeserializeOwned>() -> &'static [&'static str] {
    // Serde lists the variants of an enum when it refuses an unknown one.
    T::deserialize(StrDeserializer::<UnknownVariant>::new("")).err().map_or(&[], |error| error.0)
}

#[derive(Debug, thiserror::Error)]
#[error("expected one of {0:?}")]
struct UnknownVariant(&'static [&'static str]);

impl de::Error for UnknownVariant {
    fn custom<T: Display>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(expected)
    }
}

#[test]
fn variants_are_named_as_in_json() {
    assert_eq!(variant_names::<super::generated::CacheUse>(), ["reuse", "refresh", "check"]);
}
