//! Finds a binary's libraries where the runtime's loader would, and runs none of them.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use stillmade_formats::build::{Need, Requirement};

use crate::{
    binary::{self, Elf, own_architecture},
    pack::PREFIX,
};

/// A package runs with this folder as its `LD_LIBRARY_PATH`.
const OWN_LIBRARIES: &str = "/app/lib";

pub struct Loader {
    system: Vec<PathBuf>,
    read: HashMap<PathBuf, Option<Rc<Elf>>>,
}

impl Loader {
    pub fn new() -> Self {
        let lists = fs::read_dir("/etc/ld.so.conf.d").into_iter().flatten().flatten();
        let lists: String =
            lists.filter_map(|it| fs::read_to_string(it.path()).ok()).map(|it| it + "\n").collect();
        let listed = lists.lines().filter(|line| line.starts_with('/')).map(PathBuf::from);
        let own = format!("{}-linux-gnu", std::env::consts::ARCH);
        let built_in =
            ["/lib", "/usr/lib"].into_iter().flat_map(|it| [Path::new(it).join(&own), it.into()]);
        Self { system: listed.chain(built_in).collect(), read: HashMap::new() }
    }

    /// `at_hand` are the libraries that count as loaded already, wherever they lie.
    pub fn check(
        &mut self,
        path: &Path,
        shown: &str,
        elf: &Elf,
        at_hand: &[&Elf],
    ) -> Vec<Requirement> {
        let requirement =
            |kind, name: &str| Requirement::new(kind, name).with(format!("{shown} needs it"));
        if elf.architecture != own_architecture() {
            let detail =
                format!("{shown} is built for it, and the runtime is {}", own_architecture());
            return vec![Requirement::new(Need::Architecture, &elf.architecture).with(detail)];
        }
        let is_absent = |it: &&String| !it.starts_with('/') || self.load(it.into()).is_none();
        let interpreter = elf.interpreter.iter().filter(is_absent);
        let mut missing: Vec<_> =
            interpreter.map(|it| requirement(Need::Interpreter, it)).collect();
        for name in &elf.needs {
            let found = self.find(path, elf, name).map(|(_, it)| it);
            let given = at_hand.iter().copied().find(|it| it.soname.as_ref() == Some(name));
            let Some(library) = given.or(found.as_deref()) else {
                missing.push(requirement(Need::Library, name));
                continue;
            };
            for (_, version) in elf.needed_versions.iter().filter(|(of, _)| of == name) {
                if !library.defined_versions.contains(version) {
                    missing.push(requirement(Need::SymbolVersion, &format!("{name} {version}")));
                }
            }
        }
        missing
    }

    /// Lists a binary's interpreter and the libraries that it names, wherever they can be found.
    pub fn files_used_by(&mut self, path: &Path, elf: &Elf) -> Vec<PathBuf> {
        let libraries = elf.needs.iter().filter_map(|name| Some(self.find(path, elf, name)?.0));
        libraries.chain(elf.interpreter.iter().map(PathBuf::from)).collect()
    }

    /// Lists the libraries that a program's own libraries need, but which the loader would not find
    /// when the program starts. Each is paired with the library that needs it.
    pub fn unreachable(&mut self, path: &Path, program: &Elf) -> Vec<(PathBuf, String)> {
        let mut seen: HashSet<_> = program.needs.iter().cloned().collect();
        let mut waiting: VecDeque<_> =
            program.needs.iter().filter_map(|name| self.find(path, program, name)).collect();
        // Unlike a RUNPATH, an RPATH also serves the libraries below.
        let inherits = program.runpath.is_none();
        let mut lacking = Vec::new();
        while let Some((place, library)) = waiting.pop_front() {
            let needs = library.needs.iter().filter(|_| place.starts_with(PREFIX));
            for name in needs.filter(|name| seen.insert(name.to_string())) {
                let own = self.find(&place, &library, name);
                match own.or_else(|| self.find(path, program, name).filter(|_| inherits)) {
                    Some(found) => waiting.push_back(found),
                    None => lacking.push((place.clone(), name.clone())),
                }
            }
        }
        lacking
    }

    fn find(&mut self, path: &Path, elf: &Elf, name: &str) -> Option<(PathBuf, Rc<Elf>)> {
        let candidates = self.candidates(path, elf, name);
        candidates.into_iter().find_map(|it| Some((it.clone(), self.load(it)?)))
    }

    fn candidates(&self, path: &Path, elf: &Elf, name: &str) -> Vec<PathBuf> {
        let origin = path.parent().unwrap_or(path).to_string_lossy();
        let expand = |text: &str| {
            PathBuf::from(text.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin))
        };
        if name.contains('/') {
            return Vec::from_iter(Some(expand(name)).filter(|it| it.is_absolute()));
        }
        let rpath = elf.rpath.as_deref().filter(|_| elf.runpath.is_none());
        let lists = [rpath, Some(OWN_LIBRARIES), elf.runpath.as_deref()].into_iter().flatten();
        let own = lists.flat_map(|list| list.split(':')).map(expand).filter(|it| it.is_absolute());
        own.chain(self.system.iter().cloned()).map(|folder| folder.join(name)).collect()
    }

    /// The loader passes over a file of another architecture.
    fn load(&mut self, path: PathBuf) -> Option<Rc<Elf>> {
        if !path.is_file() {
            return None;
        }
        let read = |path: &PathBuf| {
            binary::read(path).ok()?.filter(|it| it.architecture == own_architecture()).map(Rc::new)
        };
        self.read.entry(path).or_insert_with_key(read).clone()
    }
}
