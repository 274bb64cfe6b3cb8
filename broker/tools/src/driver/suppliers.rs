//! Suggests Debian packages for what is missing, by Debian's habits of naming.
//!
//! Only names from the runtime's own list of its archive are given, so each one exists.

use std::fs;

use stillmade_formats::build::{Need, Requirement};

/// This file has a line for each package: its name, its source package, and the names that it
/// provides.
const INDEX: &str = "/usr/share/stillmade/debian-packages";
const MAX_SUGGESTIONS: usize = 3;
/// Common libraries and tools whose package cannot be guessed from their name.
const ALIASES: &[(&str, &str)] = &[
    ("aclocal", "automake"),
    ("autoreconf", "autoconf"),
    ("bzlib", "bz2"),
    ("curses", "ncurses"),
    ("fortran", "gfortran"),
    ("ft2build", "freetype"),
    ("intl", "gettext"),
    ("java", "default-jdk"),
    ("javac", "default-jdk"),
    ("jni", "default-jdk"),
    ("lex", "flex"),
    ("libtoolize", "libtool"),
    ("lrelease", "qttools5-dev-tools"),
    ("makeinfo", "texinfo"),
    ("msgfmt", "gettext"),
    ("node", "nodejs"),
    ("opengl", "gl"),
    ("protoc", "protobuf-compiler"),
    ("pythonlibs", "python3"),
    ("qt5", "qtbase5"),
    ("qt6", "qt6-base"),
    ("sphinx-build", "python3-sphinx"),
    ("yacc", "bison"),
];

/// Projects generate these headers themselves, so no Debian package is suggested for them.
const OWN_HEADERS: [&str; 5] = ["common.h", "config.h", "export.h", "utils.h", "version.h"];

struct IndexEntry<'a> {
    name: &'a str,
    source: &'a str,
    provides: Vec<&'a str>,
}

pub fn suggest(missing: &mut [Requirement]) {
    if missing.iter().any(|it| it.kind.is_packaged()) {
        // A runtime from another builder need not have the list.
        let index = fs::read_to_string(INDEX).unwrap_or_default();
        let packages = parse(&index);
        missing.iter_mut().for_each(|it| it.debian_packages = best(&packages, it.kind, &it.name));
    }
}

fn parse(index: &str) -> Vec<IndexEntry<'_>> {
    let lines = index.lines().map(str::split_whitespace);
    lines
        .filter_map(|mut it| {
            Some(IndexEntry { name: it.next()?, source: it.next()?, provides: it.collect() })
        })
        .collect()
}

fn best(packages: &[IndexEntry], kind: Need, name: &str) -> Vec<String> {
    let name = name.to_ascii_lowercase();
    let named = |wanted: &str| {
        let wanted = alias(wanted).replace('_', "-");
        lowest(packages, |it| {
            (it.name == wanted).then_some(0).or(it.provides.contains(&&*wanted).then_some(1))
        })
    };
    let development = |wanted: &str| {
        let wanted = key(alias(wanted));
        lowest(packages, |it| development_rank(it, &wanted))
    };
    match (kind, name.split_once(".so.")) {
        (Need::Library, Some((stem, version))) => {
            let wanted = key(&format!("{stem}{version}"));
            lowest(packages, |it| {
                let own =
                    it.name.starts_with("lib") && key(it.name.trim_end_matches("t64")) == wanted;
                own.then_some(0)
            })
        }
        (Need::Library, None) => development(name.trim_end_matches(".so")),
        (Need::Package, _) => {
            // Qt5Multimedia is in qtmultimedia5-dev.
            let other = name.strip_prefix("qt5").map(|it| format!("qt{it}5-dev"));
            let found = development(&name);
            if found.is_empty() { named(other.as_ref().unwrap_or(&name)) } else { found }
        }
        (Need::Header, _) if !OWN_HEADERS.contains(&&*name) => {
            let path = name.rsplit_once('.').map_or(&*name, |(path, _)| path);
            let (folder, file) =
                (path.split('/').next().unwrap_or(path), path.rsplit('/').next().unwrap_or(path));
            let mut found = [path, folder, file].into_iter().map(development);
            found.find(|it| !it.is_empty()).unwrap_or_default()
        }
        (Need::Tool, _) => named(name.rsplit('/').next().unwrap_or(&name)),
        (Need::PythonModule, _) => named(&format!("python3-{name}")),
        _ => Vec::new(),
    }
}

/// Ranks a package as a supplier of `wanted`, with lower being better. A match on the package's
/// name is best, then on a name that it provides, then on its source package. Matches that ignore a
/// version number follow in the same order.
fn development_rank(package: &IndexEntry, wanted: &str) -> Option<usize> {
    let own = key(package.name.strip_suffix("-dev")?);
    let provided =
        package.provides.iter().filter_map(|it| it.strip_suffix("-dev")).map(|it| (1, key(it)));
    let names = [(0, own), (2, key(package.source))].into_iter().chain(provided);
    let bare = |text: &'_ str| text.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
    let rank = |(rank, name): (usize, String)| {
        let is_exact = name == wanted || name == wanted.trim_end_matches('0');
        let is_other_version = bare(&name) == bare(wanted) && bare(wanted).len() > 1;
        if is_exact { Some(rank) } else { is_other_version.then_some(3 + rank) }
    };
    names.filter_map(rank).min()
}

fn lowest(packages: &[IndexEntry], rank: impl Fn(&IndexEntry) -> Option<usize>) -> Vec<String> {
    let mut ranked: Vec<_> =
        packages.iter().filter_map(|it| Some((rank(it)?, it.name.len(), it.name))).collect();
    ranked.sort();
    let best = ranked.iter().take_while(|it| it.0 == ranked[0].0);
    best.take(MAX_SUGGESTIONS).map(|it| it.2.into()).collect()
}

fn alias(name: &str) -> &str {
    ALIASES.iter().find(|(from, _)| *from == name).map_or(name, |(_, to)| to)
}

/// Reduces a name to its letters and digits, without a `lib` at either end.
fn key(name: &str) -> String {
    let plain: String =
        name.replace("++", "pp").chars().filter(char::is_ascii_alphanumeric).collect();
    let bare = plain.strip_prefix("lib").or(plain.strip_suffix("lib")).unwrap_or(&plain);
    if bare.is_empty() { plain } else { bare.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A fixture, with names from Debian 13.
    const PACKAGES: &str = "bison bison\nlibpng-dev libpng1.6\nlibpng16-16t64 libpng1.6\n\
        libssl-dev openssl\nopenssl openssl\nzlib1g-dev zlib libz-dev\nlibxml2-dev libxml2\n\
        libcurl4-openssl-dev curl libcurl-dev\nlibjpeg-dev libjpeg-turbo\npython3-yaml pyyaml\n\
        libconfig-dev libconfig\n";

    #[test]
    fn each_kind_of_name_leads_to_its_package() {
        for (kind, name, expected) in [
            (Need::Package, "PNG", "libpng-dev"),
            (Need::Package, "OpenSSL", "libssl-dev"),
            (Need::Package, "libxml-2.0", "libxml2-dev"),
            (Need::Package, "BISON", "bison"),
            (Need::Header, "curl/curl.h", "libcurl4-openssl-dev"),
            (Need::Header, "jpeglib.h", "libjpeg-dev"),
            (Need::Header, "zlib.h", "zlib1g-dev"),
            (Need::Library, "z", "zlib1g-dev"),
            (Need::Library, "libpng16.so.16", "libpng16-16t64"),
            (Need::Tool, "/usr/bin/yacc", "bison"),
            (Need::PythonModule, "yaml", "python3-yaml"),
            (Need::Header, "mine.h", ""),
            (Need::Header, "config.h", ""),
        ] {
            assert_eq!(best(&parse(PACKAGES), kind, name).concat(), expected, "{name}");
        }
    }
}
