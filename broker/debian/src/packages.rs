//! The index of a suite's packages, each in its newest version.

use std::io::{self, BufRead};

use deb822_fast::{Deb822, Paragraph};
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use stillmade_protocol::Digest;

use crate::error::Error;

const SCHEMA: &str = "
    CREATE TABLE packages (
        name TEXT PRIMARY KEY, version TEXT, source TEXT, depends TEXT, provides TEXT, path TEXT,
        is_security_update INTEGER, sha256 TEXT, bytes INTEGER, unpacked_bytes INTEGER
    ) WITHOUT ROWID;
    -- Each row says that `package` depends on, provides or replaces `name`.
    CREATE TABLE relations (name TEXT, field TEXT, package TEXT)";
/// How many packages depend on a package shows which of several is the usual choice.
const MOST_USED_FIRST: &str = "ORDER BY (SELECT count(*) FROM relations
    WHERE relations.name = packages.name AND field = 'Depends') DESC, length(packages.name), packages.name";

#[derive(Clone, Debug)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// The name of the source package, whose binary packages are updated together.
    pub source: String,
    pub sha256: Digest,
    pub bytes: u64,
    pub unpacked_bytes: u64,
    pub(crate) depends: String,
    pub(crate) provides: String,
    /// Where the `.deb` lies on its mirror.
    pub(crate) path: String,
    pub(crate) is_security_update: bool,
}

pub struct PackageIndex {
    database: Connection,
    pub suite: String,
}

impl PackageIndex {
    pub(crate) fn new(database: Connection, suite: &str) -> Self {
        Self { database, suite: suite.into() }
    }

    /// Each list comes with whether it is the security mirror's.
    pub(crate) fn fill(
        database: &Connection,
        lists: impl Iterator<Item = Result<(impl BufRead, bool), Error>>,
    ) -> Result<(), Error> {
        database.execute_batch(SCHEMA)?;
        let mut version_of = database.prepare("SELECT version FROM packages WHERE name = ?")?;
        let mut insert = database.prepare("REPLACE INTO packages VALUES (?,?,?,?,?,?,?,?,?,?)")?;
        let mut relate = database.prepare("INSERT INTO relations VALUES (?, ?, ?)")?;
        for list in lists {
            let (list, is_security_update) = list?;
            for fields in Deb822::iter_paragraphs_from_reader(list) {
                let fields: Paragraph = fields.map_err(io::Error::other)?;
                let field = |name| fields.get(name).unwrap_or_default();
                let (name, version) = (field("Package"), field("Version"));
                let known: Option<String> =
                    version_of.query_row([name], |it| it.get(0)).optional()?;
                if known.is_some_and(|it| deb_version::compare_versions(&it, version).is_ge()) {
                    continue;
                }
                let number = |name| field(name).parse::<i64>().unwrap_or_default();
                insert.execute(params![
                    name,
                    version,
                    field("Source").split_whitespace().next().unwrap_or(name),
                    [field("Pre-Depends"), field("Depends")].join(","),
                    field("Provides"),
                    field("Filename"),
                    is_security_update,
                    field("SHA256"),
                    number("Size"),
                    number("Installed-Size") << 10,
                ])?;
                for relation in ["Depends", "Provides", "Replaces"] {
                    for other in names_in(field(relation)) {
                        relate.execute([other, relation, name])?;
                    }
                }
            }
        }
        Ok(database.execute_batch("CREATE INDEX by_name ON relations (name, field)")?)
    }

    pub fn get(&self, name: &str) -> Result<Option<Package>, Error> {
        Ok(self.select("name = ?", [name])?.pop())
    }

    /// Lists the packages that provide a virtual package, the usual choice first.
    pub fn providers(&self, name: &str) -> Result<Vec<Package>, Error> {
        let condition =
            "name IN (SELECT package FROM relations WHERE name = ? AND field = 'Provides')";
        self.select(&format!("{condition} {MOST_USED_FIRST}"), [name])
    }

    /// Lists the packages that may have the files which a package of an earlier suite had: itself,
    /// those that provide or replace it, and those with other numbers in its name.
    pub fn successors(&self, name: &str) -> Result<Vec<Package>, Error> {
        let is_number = |c: char| c.is_ascii_digit() || c == '.';
        let between_numbers = Vec::from_iter(name.split(is_number).filter(|it| !it.is_empty()));
        let ending = if name.ends_with(is_number) { "[0-9]*" } else { "" };
        let renumbered = between_numbers.join("[0-9]*") + ending;
        let heirs = "name IN (SELECT package FROM relations WHERE name = ? AND field != 'Depends')";
        let mut found = Vec::from_iter(self.get(name)?);
        found.extend(self.select(&format!("{heirs} {MOST_USED_FIRST}"), [name])?);
        found.extend(self.select(&format!("name GLOB ? {MOST_USED_FIRST}"), [renumbered])?);
        Ok(found)
    }

    /// Lists the `-dev` packages whose names have these letters and digits, shortest first.
    pub fn development_packages_with(&self, letters: &str) -> Result<Vec<Package>, Error> {
        let condition = "name GLOB '*-dev' AND instr(replace(replace(name, '-', ''), '.', ''), ?)";
        self.select(&format!("{condition} ORDER BY length(name), name"), [letters])
    }

    /// Counts the packages that depend on this one.
    pub fn users(&self, name: &str) -> Result<u32, Error> {
        let sql = "SELECT count(*) FROM relations WHERE name = ? AND field = 'Depends'";
        Ok(self.database.prepare_cached(sql)?.query_row([name], |row| row.get(0))?)
    }

    fn select(&self, condition: &str, values: impl Params) -> Result<Vec<Package>, Error> {
        let sql = format!("SELECT * FROM packages WHERE {condition}");
        let mut query = self.database.prepare_cached(&sql)?;
        let rows = query.query_map(values, package_of)?.collect::<Result<Vec<_>, _>>()?;
        Ok(rows.into_iter().flatten().collect())
    }
}

/// A package without a SHA-256 could not be verified, and counts as absent.
fn package_of(row: &Row) -> rusqlite::Result<Option<Package>> {
    let Ok(sha256) = row.get::<_, String>("sha256")?.parse() else { return Ok(None) };
    let size = |column| row.get::<_, i64>(column).map(i64::unsigned_abs);
    Ok(Some(Package {
        name: row.get("name")?,
        version: row.get("version")?,
        source: row.get("source")?,
        sha256,
        bytes: size("bytes")?,
        unpacked_bytes: size("unpacked_bytes")?,
        depends: row.get("depends")?,
        provides: row.get("provides")?,
        path: row.get("path")?,
        is_security_update: row.get("is_security_update")?,
    }))
}

/// Lists the names in a field such as `a (>= 1) | b:any, c`.
pub(crate) fn names_in(field: &str) -> impl Iterator<Item = &str> {
    let names = field.split([',', '|']).filter_map(|it| it.trim().split([' ', ':', '(']).next());
    names.filter(|it| !it.is_empty())
}
