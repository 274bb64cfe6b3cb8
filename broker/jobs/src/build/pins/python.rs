//! Reads the wheels in `uv.lock`, `pylock.toml` or `poetry.lock`, and the requirements that no lock
//! covers. The build decides later which of the wheels it installs.

use std::{
    collections::{BTreeMap, BTreeSet},
    env::consts::ARCH,
};

use serde::Deserialize;
use stillmade_protocol::{build::Need, worker::Error};

use super::{Pins, Project};

const LOCK_FILES: [&str; 3] = ["uv.lock", "pylock.toml", "poetry.lock"];

/// The three formats are alike enough to share these types.
#[derive(Deserialize)]
struct Lock {
    #[serde(alias = "packages")]
    package: Vec<Locked>,
}

#[derive(Deserialize)]
struct Locked {
    name: String,
    #[serde(default, alias = "files")]
    wheels: Vec<Wheel>,
    sdist: Option<Origin>,
    #[serde(default, alias = "vcs")]
    source: Origin,
    dependencies: Option<Dependencies>,
    #[serde(default, rename = "optional-dependencies")]
    extras: BTreeMap<String, Vec<Edge>>,
}

/// Where something other than a wheel of PyPI comes from.
#[derive(Default, Deserialize)]
struct Origin {
    #[serde(alias = "git")]
    url: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Dependencies {
    Listed(Vec<Edge>),
    /// Poetry's dependencies are the keys of a table.
    Named(BTreeMap<String, serde::de::IgnoredAny>),
}

#[derive(Deserialize)]
struct Edge {
    name: String,
}

#[derive(Deserialize)]
struct Wheel {
    url: Option<String>,
    file: Option<String>,
    hash: Option<String>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

pub fn pins(project: Project) -> Result<Pins, Error> {
    let manifest: toml::Table =
        project.read_toml(Some(project.path_of("pyproject.toml")))?.unwrap_or_default();
    let at =
        |keys: &[&str]| keys[1..].iter().try_fold(manifest.get(keys[0])?, |it, key| it.get(key));
    let texts = |keys| {
        at(keys).and_then(|it| it.as_array()).map(|it| it.iter().filter_map(|it| it.as_str()))
    };
    let of_poetry = at(&["tool", "poetry", "dependencies"]).and_then(|it| it.as_table());
    let of_poetry = of_poetry.into_iter().flat_map(|it| it.keys()).filter(|it| *it != "python");
    let declared = texts(&["project", "dependencies"]).into_iter().flatten();
    let declared = Vec::from_iter(declared.chain(of_poetry.map(String::as_str)));

    let lock_file = LOCK_FILES.iter().find_map(|it| project.nearest(it));
    let has_graph = lock_file.as_ref().is_some_and(|it| !it.ends_with("pylock.toml"));
    let mut locked = project.read_toml::<Lock>(lock_file)?.map_or(Vec::new(), |it| it.package);
    // A lock also has the tools that the project's authors test with, which no build needs.
    if has_graph && at(&["project", "dynamic"]).is_none_or(|it| !lists_dependencies(it)) {
        let reached = reached_from(&declared, &locked);
        locked.retain(|it| reached.contains(&normalized(&it.name)));
    }
    let (mut pins, mut served) = (Pins::default(), BTreeSet::new());
    for Locked { name, wheels, sdist, source, .. } in &locked {
        let ranked = wheels
            .iter()
            .filter_map(|it| Some((rank(it.file_name()?, project.python_minor?)?, it)));
        let Some((_, wheel)) = ranked.max_by_key(|(rank, _)| *rank) else {
            if let Some(url) = sdist.as_ref().and_then(|it| it.url.as_ref()).or(source.url.as_ref())
            {
                pins.refuse(
                    url,
                    "the lock has no wheel of it for this machine, so only Debian's can serve",
                );
            }
            continue;
        };
        if let (None, Some(index)) = (&wheel.url, &source.url) {
            pins.refuse(index, "poetry.lock has no addresses, so only PyPI's wheels can be found");
            continue;
        }
        let file = wheel.file_name().expect("it was ranked by its name");
        let url = wheel.url.clone().unwrap_or_else(|| {
            // Poetry records no address, and the index redirects from this one.
            let (tag, letter) = (file.rsplit('-').nth(2).unwrap_or_default(), name.get(..1));
            format!(
                "{}/{tag}/{}/{name}/{file}",
                project.config.wheels(),
                letter.unwrap_or_default()
            )
        });
        let hash =
            wheel.hashes.get("sha256").map(|it| format!("sha256:{it}")).or(wheel.hash.clone());
        let before = pins.files.len();
        pins.add_file(project.config, &[&url], hash.as_deref(), &format!("_wheels/{file}"));
        served.extend((pins.files.len() > before).then(|| normalized(name)));
    }

    let backends = texts(&["build-system", "requires"]).map_or(vec!["setuptools"], Vec::from_iter);
    // A requirement with a condition waits for the build, which can evaluate the condition.
    let unlocked = declared.into_iter().filter(|it| !served.contains(&normalized(it)));
    let needed = backends.into_iter().chain(unlocked).filter(|it| !it.contains(';'));
    pins.needs = needed.map(|it| (Need::PythonModule, normalized(it))).collect();
    Ok(pins)
}

fn lists_dependencies(dynamic: &toml::Value) -> bool {
    dynamic.as_array().into_iter().flatten().any(|it| it.as_str() == Some("dependencies"))
}

/// Returns the name at the start of a requirement, spelled as in the name of a wheel.
fn normalized(requirement: &str) -> String {
    let name =
        requirement.trim().chars().take_while(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c));
    name.map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).collect()
}

fn reached_from(requirements: &[&str], locked: &[Locked]) -> BTreeSet<String> {
    let mut edges = BTreeMap::<_, Vec<&str>>::new();
    for Locked { name, dependencies, extras, .. } in locked {
        let names = edges.entry(normalized(name)).or_default();
        names.extend(extras.values().flatten().map(|it| it.name.as_str()));
        match dependencies {
            Some(Dependencies::Listed(all)) => names.extend(all.iter().map(|it| it.name.as_str())),
            Some(Dependencies::Named(all)) => names.extend(all.keys().map(String::as_str)),
            None => {}
        }
    }
    let (mut waiting, mut reached) = (requirements.to_vec(), BTreeSet::new());
    while let Some(name) = waiting.pop().map(normalized) {
        waiting.extend(edges.remove(&name).unwrap_or_default());
        reached.insert(name);
    }
    reached
}

impl Wheel {
    fn file_name(&self) -> Option<&str> {
        self.file.as_deref().or_else(|| self.url.as_ref()?.rsplit('/').next())
    }
}

/// Says how well a wheel suits CPython 3.`minor` on this machine, or `None` if it cannot run there.
fn rank(file: &str, minor: u32) -> Option<u8> {
    let mut tags = file.strip_suffix(".whl")?.rsplit('-');
    let (platforms, abi, pythons) = (tags.next()?, tags.next()?, tags.next()?);
    let is_native = |it: &str| it.starts_with("manylinux") && it.ends_with(ARCH);
    let is_native = platforms.split('.').any(is_native);
    let is_old_enough = |it: &str| {
        let version = it.strip_prefix("cp3").or(it.strip_prefix("py3"));
        version.is_some_and(|it| it.is_empty() || it.parse().is_ok_and(|it: u32| it <= minor))
    };
    let is_usable = (is_native || platforms == "any") && pythons.split('.').any(is_old_enough);
    let rank = ["none", "abi3", &format!("cp3{minor}")].iter().position(|it| *it == abi)?;
    is_usable.then_some(2 * rank as u8 + u8::from(is_native))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wheel_for_this_python_and_machine_comes_first() {
        let of = |tags: &str| rank(&format!("a-1-{}.whl", tags.replace("ARCH", ARCH)), 13);
        let best_last =
            ["py2.py3-none-any", "cp39-abi3-manylinux2014_ARCH", "cp313-cp313-manylinux_2_17_ARCH"];
        assert!(best_last.map(|it| of(it).unwrap()).is_sorted_by(|a, b| a < b));
        for unusable in [
            "py2-none-any",
            "cp312-cp312-manylinux_2_17_ARCH",
            "cp313-cp313t-manylinux_2_17_ARCH",
            "cp314-abi3-manylinux_2_17_ARCH",
            "cp313-cp313-musllinux_1_2_ARCH",
            "py3-none-win_amd64",
        ] {
            assert_eq!(of(unusable), None, "{unusable}");
        }
    }
}
