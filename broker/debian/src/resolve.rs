//! Finds the packages that a system needs in order to have some more.
//!
//! One suite has one version of each package, so no choice ever has to be taken back. Conflicts are
//! not heeded: a layer runs no services, and where two packages have the same file, one of them wins.

use std::collections::{BTreeMap, HashSet, VecDeque};

use crate::{
    error::Error,
    packages::{Package, PackageIndex, names_in},
};

/// A package that a runtime has.
#[derive(Clone)]
pub struct Installed {
    pub version: String,
    pub source: String,
}

/// A runtime's packages, and those that have been added to them.
#[derive(Clone)]
pub struct System {
    installed: BTreeMap<String, Installed>,
    /// The virtual packages that the installed and the added packages provide.
    provided: HashSet<String>,
    pub added: BTreeMap<String, Package>,
}

/// One of a package's dependencies, such as `a (>= 1) | b`.
struct Dependency {
    choices: String,
    of: Option<String>,
}

impl System {
    pub fn new(
        index: &PackageIndex,
        installed: BTreeMap<String, Installed>,
    ) -> Result<Self, Error> {
        let mut provided = HashSet::new();
        for name in installed.keys() {
            let provides = index.get(name)?.map(|it| it.provides).unwrap_or_default();
            provided.extend(names_in(&provides).map(String::from));
        }
        Ok(Self { installed, provided, added: BTreeMap::new() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.installed.contains_key(name) || self.added.contains_key(name)
    }

    /// Returns the system with these packages and all that they depend on.
    pub fn with<'a>(
        mut self,
        index: &PackageIndex,
        names: impl IntoIterator<Item = &'a str>,
        is_allowed: &dyn Fn(&str) -> bool,
    ) -> Result<Self, Error> {
        let mut pending = VecDeque::new();
        for name in names {
            match index.get(name)? {
                _ if self.has(name) => {}
                Some(package) if is_allowed(name) => self.add(package, &mut pending),
                _ => pending.push_back(Dependency { choices: name.into(), of: None }),
            }
        }
        while let Some(dependency) = pending.pop_front() {
            if dependency.choices.split('|').any(|choice| self.satisfies(choice)) {
                continue;
            }
            let package = self.choose(index, dependency, is_allowed)?;
            if self.installed.contains_key(&package.name) {
                // The packages of one source usually need each other in the same version.
                let siblings = self.installed.iter().filter(|(_, it)| it.source == package.source);
                for name in Vec::from_iter(siblings.map(|(name, _)| name.clone())) {
                    index.get(&name)?.into_iter().for_each(|it| self.add(it, &mut pending));
                }
            }
            self.add(package, &mut pending);
        }
        Ok(self)
    }

    pub fn unpacked_bytes(&self) -> u64 {
        self.added.values().map(|it| it.unpacked_bytes).sum()
    }

    /// A dependency with several choices waits until the end, since another may bring one of them.
    fn add(&mut self, package: Package, pending: &mut VecDeque<Dependency>) {
        if self.added.contains_key(&package.name) {
            return;
        }
        for choices in package.depends.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let dependency = Dependency { choices: choices.into(), of: Some(package.name.clone()) };
            match choices.contains('|') || !choices.contains('(') {
                true => pending.push_back(dependency),
                false => pending.push_front(dependency),
            }
        }
        self.provided.extend(names_in(&package.provides).map(String::from));
        self.added.insert(package.name.clone(), package);
    }

    /// An added package is the suite's newest, so no other could serve better.
    fn satisfies(&self, choice: &str) -> bool {
        let name = names_in(choice).next().unwrap_or_default();
        match self.installed.get(name) {
            _ if self.added.contains_key(name) => true,
            Some(Installed { version, .. }) => is_new_enough(version, choice),
            None => self.provided.contains(name),
        }
    }

    fn choose(
        &self,
        index: &PackageIndex,
        Dependency { choices, of }: Dependency,
        is_allowed: &dyn Fn(&str) -> bool,
    ) -> Result<Package, Error> {
        let mut refused = None;
        for name in names_in(&choices) {
            let real = index.get(name)?;
            for package in real.map_or_else(|| index.providers(name), |it| Ok(vec![it]))? {
                if is_allowed(&package.name) {
                    return Ok(package);
                }
                refused.get_or_insert(package.name);
            }
        }
        Err(match refused {
            Some(name) => Error::NotAllowed { name, by: of },
            None => Error::Unknown { suite: index.suite.clone(), name: choices, by: of },
        })
    }
}

/// Only a lower bound counts, because a layer can raise a version and never lower one.
fn is_new_enough(version: &str, choice: &str) -> bool {
    let Some((_, bound)) = choice.split_once('(') else { return true };
    let wanted = bound.trim_matches(|c: char| "<>=) ".contains(c));
    let order = deb_version::compare_versions(version, wanted);
    bound.starts_with('<') || order.is_gt() || order.is_eq() && !bound.starts_with(">>")
}

#[cfg(test)]
mod tests {
    use rusqlite::Connection;
    use stillmade_protocol::Digest;

    use super::*;

    /// A fixture. Each line is a package's name, version and further fields.
    const PACKAGES: &[(&str, &str, &str)] = &[
        ("app", "1", "Depends: plain | fancy, python3:any, awk\nPre-Depends: sound"),
        ("both", "1", "Depends: plain | fancy, fancy (>= 1)"),
        ("broken", "1", "Depends: gone"),
        ("fancy", "1", ""),
        ("libc-dev", "2", "Source: glibc\nDepends: libc (= 2)"),
        ("libc", "2", "Source: glibc"),
        ("mawk", "1", "Provides: awk"),
        ("new", "1", "Depends: libc (>= 2)"),
        ("old", "1", "Depends: libc (>= 1~), libc (<< 3)"),
        ("plain", "1", ""),
        ("python3", "1", ""),
        ("rare", "1", "Provides: sound"),
        ("usual", "1", "Provides: sound"),
        ("user", "1", "Depends: usual"),
    ];

    fn added(wanted: &str, denied: &str) -> Result<String, String> {
        let describe = |(name, version, rest): &(&str, &str, &str)| {
            format!("Package: {name}\nVersion: {version}\nSHA256: {}\n{rest}\n\n", Digest::of(name))
        };
        let (text, database) = (
            String::from_iter(PACKAGES.iter().map(describe)),
            Connection::open_in_memory().unwrap(),
        );
        database.execute_batch("CREATE TABLE version AS SELECT '' AS contents").unwrap();
        PackageIndex::fill(&database, [Ok((text.as_bytes(), false))].into_iter()).unwrap();
        let index = PackageIndex::new(database, "trixie");
        let installed =
            [("libc", "glibc"), ("libc-dev", "glibc"), ("mawk", "mawk"), ("python3", "python3")]
                .map(|(name, source)| {
                    (name.into(), Installed { version: "1".into(), source: source.into() })
                });
        let system = System::new(&index, installed.into()).unwrap();
        let system =
            system.with(&index, [wanted], &|name| name != denied).map_err(|it| it.to_string())?;
        Ok(Vec::from_iter(system.added.into_keys()).join(" "))
    }

    #[test]
    fn only_what_the_system_lacks_is_added() {
        assert_eq!(added("app", "").unwrap(), "app plain usual");
        assert_eq!(added("both", "").unwrap(), "both fancy");
        assert_eq!(added("old", "").unwrap(), "old");
        assert_eq!(added("python3", "python3").unwrap(), "");
    }

    #[test]
    fn an_update_brings_the_packages_of_the_same_source() {
        assert_eq!(added("new", "").unwrap(), "libc libc-dev new");
    }

    #[test]
    fn a_refusal_names_the_package_and_what_needs_it() {
        assert_eq!(added("app", "plain").unwrap(), "app fancy usual");
        assert!(
            added("user", "usual")
                .unwrap_err()
                .contains(r#"allow the package "usual", which user needs"#)
        );
        assert!(added("user", "user").unwrap_err().contains(r#"allow the package "user";"#));
        assert!(
            added("broken", "").unwrap_err().ends_with(r#"no package "gone", which broken needs"#)
        );
    }
}
