//! The index of which package holds which file. It has only the files that builds ask for.

use std::io::BufRead;

use rusqlite::Connection;

use crate::error::Error;

/// The folders whose files are listed, and the endings that those files must have.
const LISTED: [(&str, &[&str]); 5] = [
    ("bin/", &[""]),
    ("sbin/", &[""]),
    ("include/", &[""]),
    ("lib/", &[".pc", ".cmake", ".so", ".a", ".pm", ".pri", ".h", ".typelib"]),
    ("share/", &[".pc", ".cmake", ".m4", ".pm", ".vapi", ".gir", ".its", ".mk"]),
];
const PYTHON_MODULES: &str = "lib/python3/dist-packages/";
/// These folders have many files, for other languages and for other systems.
const UNLISTED: [&str; 7] = [
    "include/c++/",
    "lib/gcc",
    "lib/haskell-packages/",
    "lib/modules/",
    "share/cargo/",
    "share/doc/",
    "share/gocode/",
];

pub struct FileIndex {
    database: Connection,
    /// Whether the index describes the previous suite, whose packages may have changed since.
    pub is_advice: bool,
}

impl FileIndex {
    pub(crate) fn new(database: Connection, suite: &str) -> Result<Self, Error> {
        let own: String = database.query_row("SELECT name FROM suite", (), |row| row.get(0))?;
        Ok(Self { database, is_advice: own != suite })
    }

    /// Each line of a list has a path, and then the packages that hold it, as `section/name,…`.
    pub(crate) fn fill(
        database: &Connection,
        suite: &str,
        lists: impl Iterator<Item = Result<impl BufRead, Error>>,
    ) -> Result<(), Error> {
        database.execute_batch(
            "CREATE TABLE files (name TEXT COLLATE NOCASE, folder TEXT, package TEXT);
             CREATE TABLE suite (name TEXT)",
        )?;
        database.execute("INSERT INTO suite VALUES (?)", [suite])?;
        let mut insert = database.prepare("INSERT INTO files VALUES (?, ?, ?)")?;
        let (mut line, mut last) = (Vec::new(), Default::default());
        for list in lists {
            let mut list = list?;
            while list.read_until(b'\n', &mut line)? > 0 {
                let fields =
                    str::from_utf8(&line).ok().and_then(|it| it.trim_end().rsplit_once(' '));
                if let Some((path, packages)) = fields
                    && let Some(path) = short_path(path.trim_end())
                    // Every file of a Python package gives the same path.
                    && last != (path.clone(), packages.to_owned())
                {
                    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
                    for package in packages.split(',').filter_map(|it| it.rsplit('/').next()) {
                        insert.execute([name, folder, package])?;
                    }
                    last = (path, packages.to_owned());
                }
                line.clear();
            }
        }
        Ok(database.execute_batch(
            "CREATE INDEX by_name ON files (name);
             CREATE TABLE holders (package TEXT PRIMARY KEY) WITHOUT ROWID;
             INSERT OR IGNORE INTO holders SELECT package FROM files",
        )?)
    }

    /// Lists the files with this name in any case, each as its [`short_path`] and its package.
    pub fn named(&self, name: &str) -> Result<Vec<(String, String)>, Error> {
        let sql = "SELECT folder || '/' || name, package FROM files WHERE name = ?";
        let mut query = self.database.prepare_cached(sql)?;
        let rows = query.query_map([name], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn has_files_of(&self, package: &str) -> Result<bool, Error> {
        let sql = "SELECT 1 FROM holders WHERE package = ?";
        Ok(self.database.prepare_cached(sql)?.exists([package])?)
    }
}

/// Returns a path as the index has it, or `None` if builds ask for no such file. The result has no
/// `usr` and no folder for the architecture, and a Python module stands for all of its files.
/// The record of a Python distribution has the distribution's name, without its version.
pub fn short_path(path: &str) -> Option<String> {
    let path = path.strip_prefix("usr/").unwrap_or(path);
    if let Some(inside) = path.strip_prefix(PYTHON_MODULES) {
        return Some(format!("{PYTHON_MODULES}{}", inside.split(['/', '.', '-']).next()?));
    }
    let (top, endings) = LISTED.iter().find(|(top, _)| path.starts_with(top))?;
    let is_library_or_tool = *top == "lib/" && (path.contains(".so.") || path.contains("/bin/"));
    let is_listed = is_library_or_tool || endings.iter().any(|ending| path.ends_with(ending));
    if !is_listed || UNLISTED.iter().any(|folder| path.starts_with(folder)) {
        return None;
    }
    let architecture = format!("{}-linux-gnu/", std::env::consts::ARCH);
    Some(
        path.strip_prefix(top)?
            .strip_prefix(&architecture)
            .map_or(path.into(), |it| format!("{top}{it}")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_the_same_on_every_architecture() {
        let library = format!("usr/lib/{}-linux-gnu/pkgconfig/z.pc", std::env::consts::ARCH);
        for (path, short) in [
            (library.as_str(), Some("lib/pkgconfig/z.pc")),
            ("bin/ed", Some("bin/ed")),
            ("usr/lib/python3/dist-packages/yaml/a.py", Some("lib/python3/dist-packages/yaml")),
            ("usr/lib/python3/dist-packages/six.py", Some("lib/python3/dist-packages/six")),
            ("usr/lib/python3/dist-packages/Pi-1.egg-info", Some("lib/python3/dist-packages/Pi")),
            ("usr/share/doc/a/a.m4", None),
            ("usr/share/icons/a.png", None),
        ] {
            assert_eq!(short_path(path).as_deref(), short);
        }
    }
}
