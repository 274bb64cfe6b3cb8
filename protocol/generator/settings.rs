//! The structure of `settings.toml`, which explains each setting.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub boxed: Names,
    pub strict: Names,
    pub renamed: BTreeMap<String, String>,
    pub groups: Vec<Group>,
    pub written_as_null: BTreeMap<String, Names>,
    pub derives: Table,
    pub strings: Table,
    pub map_keys: Table,
    pub integers: Table,
    pub interfaces: BTreeMap<String, InterfaceSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InterfaceSettings {
    pub max_descriptors: usize,
    pub external: BTreeMap<String, String>,
    pub replies: Table,
}

/// Neighbouring fields of the struct `within` that Rust holds as one flattened struct.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    pub within: String,
    pub first: String,
    pub last: String,
}

pub type Names = BTreeSet<String>;

/// Maps a Rust type or trait to the fields, types or methods that it is used for.
#[derive(Deserialize)]
pub struct Table(BTreeMap<String, Names>);

impl Table {
    /// Returns the keys under which `name` is listed.
    pub fn keys_of(&self, name: &str) -> Vec<&str> {
        self.0.iter().filter(|(_, names)| names.contains(name)).map(|(key, _)| &**key).collect()
    }

    /// Returns the key of the first of `names` that is listed.
    pub fn find(&self, names: &[String]) -> Option<&str> {
        names.iter().find_map(|name| match self.keys_of(name)[..] {
            [] => None,
            [key] => Some(key),
            _ => panic!("settings.toml lists {name} twice in one table; remove one entry"),
        })
    }
}

impl Settings {
    /// Returns every field, type and method that a setting refers to.
    pub fn names(&self) -> Names {
        let replies = self.interfaces.values().map(|it| &it.replies);
        let tables = [&self.derives, &self.strings, &self.map_keys, &self.integers];
        let listed = replies.chain(tables).flat_map(|table| table.0.values());
        let names = listed.chain([&self.boxed, &self.strict]).flatten();
        let external = self.interfaces.values().flat_map(|it| it.external.keys());
        let grouped = self.groups.iter().map(|group| &group.within);
        let null_fields = (self.written_as_null.iter())
            .flat_map(|(owner, fields)| fields.iter().map(move |field| format!("{owner}.{field}")));
        let names = names.chain(external).chain(grouped).chain(self.renamed.values());
        names.cloned().chain(null_fields).collect()
    }
}
