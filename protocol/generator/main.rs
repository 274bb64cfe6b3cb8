//! The build script that turns each `.varlink` file into Rust types.
//!
//! `settings.toml` supplies what varlink cannot say, such as which strings are digests.

mod rust;
mod settings;

use std::{env, error::Error, fs, path::Path};

use heck::ToSnakeCase;
use zlink_idl::Interface;

use crate::settings::Settings;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=interfaces");
    let settings: Settings = toml::from_str(include_str!("settings.toml"))?;
    let mut unknown_names = settings.names();
    for name in settings.interfaces.keys() {
        let path = format!("interfaces/io.stillmade.{name}.varlink");
        let text = fs::read_to_string(&path)?;
        let interface = Interface::try_from(&*text).map_err(|error| format!("{path}: {error}"))?;
        let module = rust::generate(name, &interface, &settings);
        unknown_names.retain(|it| !module.names.contains(it));
        let file = format!("{}.rs", name.to_snake_case());
        fs::write(Path::new(&env::var("OUT_DIR")?).join(file), module.code)?;
    }
    // A misspelt setting would otherwise be ignored, and could change the JSON without a sign.
    assert!(unknown_names.is_empty(), "no interface has {unknown_names:?}; correct settings.toml");
    Ok(())
}
