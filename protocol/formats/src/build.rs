//! Descriptions of what a build lacks, and of the binaries that it produced.

use std::{collections::BTreeSet, fmt::Display};

use serde::{Deserialize, Serialize};

use crate::json::shorten;

/// Something that a source, a build or a binary needs and does not have.
/// `io.stillmade.Worker.varlink` documents each field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    pub kind: Need,
    pub name: String,
    pub detail: Option<String>,
    pub debian_packages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Need {
    Package,
    Header,
    Library,
    Tool,
    PythonModule,
    PerlModule,
    Macro,
    QtModule,
    SystemFile,
    Runtime,
    Submodule,
    LfsObject,
    Link,
    SourceFile,
    GitTree,
    Download,
    DataFile,
    Architecture,
    Interpreter,
    SymbolVersion,
    SoundBinary,
}

impl Requirement {
    pub fn new(kind: Need, name: impl Display) -> Self {
        Self { kind, name: shorten(name), detail: None, debian_packages: Vec::new() }
    }

    pub fn with(self, detail: impl Display) -> Self {
        Self { detail: Some(shorten(detail)), ..self }
    }
}

impl Need {
    /// Returns whether a source with this need holds only a part of its commit. A link that leads
    /// out of the tree has no content in the commit, so leaving the link out loses nothing.
    pub fn makes_source_partial(self) -> bool {
        self != Self::Link
    }

    /// Returns the words for this kind of need in a message to a person.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Package => "package",
            Self::Header => "header",
            Self::Library => "library",
            Self::Tool => "tool",
            Self::PythonModule => "Python module",
            Self::PerlModule => "Perl module",
            Self::Macro => "Autoconf macro",
            Self::QtModule => "Qt module",
            Self::SystemFile => "file",
            Self::Runtime => "runtime",
            Self::Submodule => "submodule",
            Self::LfsObject => "LFS object",
            Self::Link => "link",
            Self::SourceFile => "source file",
            Self::GitTree => "Git tree",
            Self::Download => "download",
            Self::DataFile => "data file",
            Self::Architecture => "architecture",
            Self::Interpreter => "interpreter",
            Self::SymbolVersion => "symbol version",
            Self::SoundBinary => "sound binary",
        }
    }

    /// Returns whether a Debian package could supply this kind of need.
    pub fn is_packaged(self) -> bool {
        matches!(
            self,
            Self::Package
                | Self::Header
                | Self::Library
                | Self::Tool
                | Self::PythonModule
                | Self::PerlModule
                | Self::Macro
                | Self::QtModule
                | Self::SystemFile
        )
    }
}

impl Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the {} {:?}", self.kind.noun(), self.name)?;
        self.detail.iter().try_for_each(|detail| write!(f, ": {detail}"))?;
        match self.debian_packages.is_empty() {
            true => Ok(()),
            false => write!(f, " (Debian: {})", self.debian_packages.join(" or ")),
        }
    }
}

/// Returns whether a file of an install tree is needed only for building, and not by a running
/// program.
pub fn is_only_for_builds(path: &str) -> bool {
    const FOLDERS: [&str; 6] = [
        "include/",
        "lib/cmake/",
        "lib/pkgconfig/",
        "share/cmake/",
        "share/man/",
        "share/pkgconfig/",
    ];
    let is_static = path.starts_with("lib/") && path.ends_with(".a");
    is_static || FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// A layer keeps the maintainer scripts that register alternatives in this folder, for the driver.
pub const ALTERNATIVE_SCRIPTS: &str = "usr/share/stillmade/alternatives";

/// The variables by which a build's command tells the driver which programs to stand in for.
pub mod stand_in {
    /// Options for the C compiler, before and after the project's own.
    pub const C_OPTIONS: [&str; 2] = ["STILLMADE_C_FIRST", "STILLMADE_C_LAST"];
    /// Options for the C++ compiler, before and after the project's own.
    pub const CXX_OPTIONS: [&str; 2] = ["STILLMADE_CXX_FIRST", "STILLMADE_CXX_LAST"];
    /// Options for either compiler when it links.
    pub const LINK_OPTIONS: &str = "STILLMADE_LINK_LAST";
    /// The commit that Git's stand-in reports.
    pub const COMMIT: &str = "STILLMADE_COMMIT";
    /// The folder that stands for `/` to the programs that install files.
    pub const INSTALL_ROOT: &str = "STILLMADE_INSTALL_ROOT";
    /// If this is set, the stand-ins also accept options, scripts and names that have been retired.
    pub const LENIENT: &str = "STILLMADE_LENIENT";

    /// If this is set, a compiler that lacks a header also searches the subfolder that has it.
    pub const FINDS_HEADERS: &str = "STILLMADE_FINDS_HEADERS";

    /// Each library that has changed its name in pkg-config, with its present name.
    const RENAMED: [(&str, &str); 16] = [
        ("IlmBase", "OpenEXR"),
        ("ImageMagick++", "Magick++"),
        ("Wand", "MagickWand"),
        ("babl", "babl-0.1"),
        ("enchant", "enchant-2"),
        ("guile-2.0", "guile-3.0"),
        ("libpng12", "libpng"),
        ("libsystemd-daemon", "libsystemd"),
        ("libsystemd-journal", "libsystemd"),
        ("libsystemd-login", "libsystemd"),
        ("lv2-plugin", "lv2"),
        ("lv2core", "lv2"),
        ("mlt++", "mlt++-7"),
        ("mlt-framework", "mlt-framework-7"),
        ("opencv", "opencv4"),
        ("webkit2gtk-4.0", "webkit2gtk-4.1"),
    ];

    pub fn present_name(package: &str) -> Option<&'static str> {
        RENAMED.iter().find(|(old, _)| *old == package).map(|(_, present)| *present)
    }

    /// Lists the names under which pkg-config may know the library of a script such as `freetype-config`.
    pub fn packages_of_config_script(program: &str) -> impl Iterator<Item = String> {
        let library = program.strip_suffix("-config").filter(|it| *it != "pkg");
        library.into_iter().flat_map(|it| {
            let bare = it.strip_prefix("lib").unwrap_or(it);
            [it.into(), format!("{it}2"), bare.into(), format!("lib{bare}")]
        })
    }
}

/// An ELF file, as its own headers describe it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binary {
    pub path: String,
    pub architecture: String,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needs: Vec<String>,
    pub versions: Vec<String>,
}

/// The request that the driver's `inspect` command reads from `/inputs/order.json`. The driver is
/// the worker's own program inside build and fetch jobs.
#[derive(Default, Serialize, Deserialize)]
pub struct Inspection {
    /// The paths below `/app` that must exist.
    pub data_files: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Inspected {
    pub binaries: Vec<Binary>,
    pub missing: Vec<Requirement>,
    /// The libraries and interpreters outside `/app` that the artifacts use, with links resolved.
    pub system_files: BTreeSet<String>,
}
