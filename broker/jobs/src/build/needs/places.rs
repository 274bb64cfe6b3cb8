//! Says which files would satisfy a need. Paths are as [`stillmade_debian::short_path`] gives them.

use stillmade_protocol::build::{
    Need,
    stand_in::{packages_of_config_script, present_name},
};

use super::tables::{BUILT_IN_SEARCHES, MACRO_FILES, PRIVATE_HEADERS, SYSTEM_LIBRARIES};

/// A file that a build could use.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// The start of the path. If `is_exact`, nothing lies between this and `end`.
    start: String,
    /// The end of the path, from the start of a folder's or the file's name.
    end: String,
    is_exact: bool,
    ignores_case: bool,
}

/// The places at which one file may be, best first.
pub type Choices = Vec<Place>;

impl Place {
    fn at(path: String) -> Self {
        Self { start: String::new(), end: path, is_exact: true, ignores_case: false }
    }

    fn below(start: &str, end: impl Into<String>) -> Self {
        Self { start: start.into(), end: end.into(), is_exact: false, ignores_case: false }
    }

    fn in_any_case(self) -> Self {
        Self { ignores_case: true, ..self }
    }

    pub fn file_name(&self) -> &str {
        self.end.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the whole path, if only one path fits.
    pub fn path(&self) -> Option<&str> {
        self.is_exact.then_some(&self.end)
    }

    pub fn fits(&self, path: &str) -> bool {
        let Some((before, end)) =
            path.len().checked_sub(self.end.len()).and_then(|it| path.split_at_checked(it))
        else {
            return false;
        };
        let is_below = !self.is_exact && before.starts_with(&self.start) && before.ends_with('/');
        (before.is_empty() || is_below)
            && (end == self.end || self.ignores_case && end.eq_ignore_ascii_case(&self.end))
    }
}

/// Lists the files that together satisfy a need. `is_proven` says that a build has failed for it, which
/// justifies a wider search: most headers in subfolders share their name with some project's own.
pub fn files_for(need: Need, name: &str, is_proven: bool) -> Vec<Choices> {
    let at = Place::at;
    let choices = match need {
        Need::Package => return package(present_name(name).unwrap_or(name)),
        Need::Header if PRIVATE_HEADERS.contains(&name) => return Vec::new(),
        Need::Header => {
            let wider =
                [Place::below("include/", name), Place::below("lib/", format!("include/{name}"))];
            [at(format!("include/{name}"))]
                .into_iter()
                .chain(wider.into_iter().filter(|_| is_proven))
                .collect()
        }
        Need::Library if name.contains(".so") || name.ends_with(".a") => {
            vec![at(format!("lib/{name}"))]
        }
        Need::Library if !is_proven && SYSTEM_LIBRARIES.contains(&name) => return Vec::new(),
        Need::Library => library(name),
        // A relative path names a program that the project itself should have built.
        Need::Tool if name.contains('/') && !name.starts_with('/') => return Vec::new(),
        Need::Tool => {
            let name = name.rsplit('/').next().unwrap_or_default();
            let wider = [
                at(format!("bin/{name}")).in_any_case(),
                Place::below("lib/", format!("bin/{name}")),
            ];
            let usual = ["bin", "sbin"].map(|folder| at(format!("{folder}/{name}")));
            let wider = wider.into_iter().filter(|_| is_proven);
            usual.into_iter().chain(wider).chain(instead_of_config_script(name)).collect()
        }
        // A distribution's name is often its module's in other letters.
        Need::PythonModule => {
            let module = at(format!("lib/python3/dist-packages/{name}"));
            vec![module.clone(), module.in_any_case()]
        }
        Need::PerlModule => {
            let file = format!("{}.pm", name.trim_end_matches(".pm").replace("::", "/"));
            vec![at(format!("share/perl5/{file}")), Place::below("lib/perl5/", file)]
        }
        Need::Macro => macro_files(name)
            .map(|file| Place::below("share/aclocal", file).in_any_case())
            .collect(),
        Need::QtModule => {
            let (version, module) = name.split_once(' ').unwrap_or(("5", name));
            let file = format!("qt_lib_{}.pri", module.replace('-', "_"));
            vec![at(format!("lib/qt{version}/mkspecs/modules/{file}"))]
        }
        Need::SystemFile => {
            let path = docbook_folder(name).unwrap_or(name.trim_start_matches("/usr/"));
            vec![at(path.into()), Place::below("", path)]
        }
        _ => return Vec::new(),
    };
    vec![choices]
}

/// A package's name comes from pkg-config, from CMake or from a project's own message.
fn package(name: &str) -> Vec<Choices> {
    let small = name.to_lowercase();
    if let Some((_, files)) = BUILT_IN_SEARCHES.iter().find(|(search, _)| *search == small) {
        return files.split_whitespace().map(|path| vec![Place::at(path.into())]).collect();
    }
    let pkg_config =
        |name: &str| ["lib", "share"].map(|top| Place::at(format!("{top}/pkgconfig/{name}.pc")));
    let cmake = [format!("{name}Config.cmake"), format!("{small}-config.cmake")];
    let mut choices = Vec::from(pkg_config(name));
    choices.extend(cmake.map(|file| Place::below("", file)));
    // A project's own find module searches for the library, or asks pkg-config in other letters.
    let bare = small.trim_start_matches("lib");
    let of_modules = [pkg_config(bare), pkg_config(&format!("lib{bare}"))].into_iter().flatten();
    choices
        .extend(of_modules.chain([Place::at(format!("lib/lib{bare}.so"))]).map(Place::in_any_case));
    vec![choices]
}

fn library(name: &str) -> Choices {
    let names = [Some(name), name.strip_prefix("lib")].into_iter().flatten();
    names
        .flat_map(|name| ["so", "a"].map(|ending| Place::at(format!("lib/lib{name}.{ending}"))))
        .collect()
}

/// Debian has dropped many scripts such as `freetype-config`, and a lenient build asks pkg-config.
fn instead_of_config_script(name: &str) -> impl Iterator<Item = Place> {
    packages_of_config_script(name).map(|it| Place::at(format!("lib/pkgconfig/{it}.pc")))
}

/// A document names DocBook's files by their addresses, and the layer's catalog leads to the copies.
fn docbook_folder(address: &str) -> Option<&'static str> {
    match address.to_lowercase() {
        it if !it.contains("docbook") => None,
        it if it.ends_with(".dtd") => Some("share/xml/docbook/schema/dtd"),
        it if it.contains("xsl-ns") => Some("share/xml/docbook/stylesheet/docbook-xsl-ns"),
        it => it.ends_with(".xsl").then_some("share/xml/docbook/stylesheet/docbook-xsl"),
    }
}

/// By custom, `AM_PATH_FOO` is in `foo.m4` or `libfoo.m4`.
fn macro_files(name: &str) -> impl Iterator<Item = String> {
    let listed = MACRO_FILES.iter().find(|(start, _)| name.starts_with(start));
    let subject = name.split_once("_PATH_").map(|(_, subject)| subject.to_lowercase());
    let by_custom = subject.into_iter().flat_map(|it| [format!("{it}.m4"), format!("lib{it}.m4")]);
    listed.map(|(_, file)| file.to_string()).into_iter().chain(by_custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_need_is_met_by_its_file_and_not_by_a_similar_name() {
        for (need, name, path, before_failing, after_failing) in [
            (Need::Package, "ECM", "share/ECM/cmake/ECMConfig.cmake", true, true),
            (Need::Package, "ECM", "include/ecm.h", false, false),
            (Need::Package, "PNG", "include/png.h", true, true),
            (Need::Package, "Ogg", "lib/pkgconfig/ogg.pc", true, true),
            (Need::Header, "glib.h", "include/glib-2.0/glib.h", false, true),
            (Need::Header, "glib.h", "include/taglib.h", false, false),
            (Need::Header, "version.h", "include/version.h", false, false),
            (Need::Library, "z", "lib/libz.so", true, true),
            (Need::Library, "z", "lib/private/libz.so", false, false),
            (Need::Macro, "AM_PATH_SDL2", "share/aclocal/sdl2.m4", true, true),
            (Need::PerlModule, "XML::Parser", "lib/perl5/5.40/XML/Parser.pm", true, true),
            (Need::QtModule, "6 svg", "lib/qt6/mkspecs/modules/qt_lib_svg.pri", true, true),
            (Need::Library, "util", "lib/libutil.so", false, true),
            (Need::Tool, "freetype-config", "lib/pkgconfig/freetype2.pc", true, true),
            (Need::Tool, "pkg-config", "lib/pkgconfig/libpkg.pc", false, false),
            (
                Need::SystemFile,
                "/usr/share/misc/config.guess",
                "share/misc/config.guess",
                true,
                true,
            ),
            (Need::Tool, "/usr/local/bin/m4", "bin/m4", true, true),
            (Need::Tool, "source/nedit", "bin/nedit", false, false),
            (Need::Tool, "é", "bin/e", false, false),
        ] {
            let fits = |is_proven| {
                files_for(need, name, is_proven).concat().iter().any(|it| it.fits(path))
            };
            assert_eq!(
                [fits(false), fits(true)],
                [before_failing, after_failing],
                "{name} at {path}"
            );
        }
    }
}
