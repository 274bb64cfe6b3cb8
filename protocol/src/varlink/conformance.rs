//! Holds an interface's Rust types to its `.varlink` file.
//!
//! Sample values made from the file must pass through the types unchanged, so a field that is
//! missing, extra, misnamed or of another type on either side fails.

use std::marker::PhantomData;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use zlink::idl::{self, CustomType, EnumVariant, Field, Type};

use super::{Interface, Method};

/// Each round takes the next variant of every enum. The last leaves optional fields out.
const ROUNDS: usize = 16;

pub struct Check<I> {
    file: idl::Interface<'static>,
    checked: usize,
    interface: PhantomData<I>,
}

impl<I: Interface> Check<I> {
    pub fn new() -> Self {
        let file = idl::Interface::try_from(I::DESCRIPTION).unwrap();
        assert_eq!(file.name().to_string(), I::NAME);
        Self { file, checked: 0, interface: PhantomData }
    }

    pub fn method<M: Method + DeserializeOwned>(mut self) -> Self {
        let is_it = |method: &&idl::Method| format!("{}.{}", I::NAME, method.name()) == M::NAME;
        let method = self.file.methods().find(is_it).expect(M::NAME);
        assert!(method.comments().count() > 0, "{} has no comment", M::NAME);
        for round in 0..=ROUNDS {
            let mut parameters = self.object(method.inputs(), round);
            // A call may leave a null out. A reply keeps it, since clients index it.
            let sent = reserialized::<M>(&parameters);
            assert_eq!(without_nulls(&sent), without_nulls(&parameters));
            passes_through::<M::Reply>(&self.object(method.outputs(), round));
            parameters["unknown"] = json!(1);
            assert!(serde_json::from_value::<M>(parameters).is_err(), "{} is lenient", M::NAME);
        }
        self.checked += 1;
        self
    }

    pub fn finish(self) {
        assert_eq!(self.checked, self.file.methods().count());
        for (error, round) in self.file.errors().flat_map(|e| (0..ROUNDS).map(move |n| (e, n))) {
            let mut message = json!({"error": format!("{}.{}", I::NAME, error.name())});
            if !error.has_no_fields() {
                message["parameters"] = self.object(error.fields(), round);
            }
            passes_through::<I::Error>(&message);
        }
    }

    fn object<'a>(&self, fields: impl Iterator<Item = &'a Field<'a>>, round: usize) -> Value {
        let entry = |field: &Field| {
            let name = field.name().to_string();
            assert!(field.comments().count() > 0, "{name} has no comment");
            let value = self.sample(&name, field.ty(), round);
            (name, value)
        };
        Value::Object(fields.map(entry).collect())
    }

    fn sample(&self, field: &str, kind: &Type, round: usize) -> Value {
        let variant = |all: Vec<&EnumVariant>| json!(all[round % all.len()].name().to_string());
        match kind {
            Type::Bool => json!(true),
            Type::Int => json!(7),
            Type::Float => json!(0.5),
            Type::String => json!(match field {
                "execution" | "executionId" | "capture" | "revision" | "parent" | "to"
                | "current" | "grant" | "asset" | "after" | "lease" | "blockedBy" | "stopped"
                | "session" | "candidate" | "turn" | "before" => {
                    "6fa459ea-ee8a-4ca4-894e-db77e160355e".into()
                }
                "run" => "6fa459eaee8a4ca4894edb77e160355e".into(),
                "name" | "operation" | "port" | "application" | "migration" | "exports" =>
                    "word".into(),
                "at" | "createdAt" | "expiresAt" | "revokedAt" | "installedAt" | "submittedAt"
                | "endsAt" | "recoveryPointAt" => "2030-01-01T00:00:00Z".into(),
                "mimeType" => "image/png".into(),
                "permissions" => "asset.read".into(),
                "event" => "lease-taken".into(),
                _ => "ab".repeat(32),
            }),
            Type::ForeignObject => json!({"key": [1.5, null]}),
            Type::Optional(_) if round == ROUNDS => Value::Null,
            Type::Optional(inner) => self.sample(field, inner.inner(), round),
            Type::Array(inner) => json!([self.sample(field, inner.inner(), round)]),
            Type::Map(inner) => json!({"key": self.sample(field, inner.inner(), round)}),
            Type::Custom(name) => match self.file.custom_types().find(|it| it.name() == name) {
                Some(CustomType::Object(object)) => {
                    let mut sample = self.object(object.fields(), round);
                    // Everywhere else, a runtime may be a digest.
                    if *name == "Provisions" && round < ROUNDS {
                        sample["runtime"] = json!("word");
                    }
                    sample
                }
                Some(CustomType::Enum(choice)) => variant(choice.variants().collect()),
                None => panic!("{name} is not defined"),
            },
            other => panic!("no sample for {other}"),
        }
    }
}

fn passes_through<T: Serialize + DeserializeOwned>(sample: &Value) {
    assert_eq!(&reserialized::<T>(sample), sample);
}

fn reserialized<T: Serialize + DeserializeOwned>(sample: &Value) -> Value {
    let typed: T = serde_json::from_str(&sample.to_string())
        .unwrap_or_else(|error| panic!("{error} in {sample}"));
    serde_json::to_value(typed).unwrap()
}

fn without_nulls(value: &Value) -> Value {
    let Some(fields) = value.as_object() else { return value.clone() };
    let present = fields.iter().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name, without_nulls(value))).collect()
}
