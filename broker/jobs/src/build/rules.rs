//! How build tools word their failures. No rule is about one project.

use stillmade_protocol::build::Need::{self, *};

/// Group 1 has one or more names. For each error, the first rule that matches holds.
pub const MISSING: &[(Need, &str)] = &[
    // Compilers, linkers, shells and Python
    (Header, r":\d+: fatal error: (\S+): No such file or directory"),
    (Library, r"cannot find -l:?([^\s:]+)"),
    (Library, r"error while loading shared libraries: ([^\s:]+)"),
    (Tool, r": (\w+?)(?:_EXECUTABLE|_PROGRAM|_COMMAND|_EXE|_BIN)?-NOTFOUND: (?:not found|No such)"),
    (Tool, r"(?:sh: \d+|line \d+): ([^\s:]+): (?:command )?not found"),
    (Tool, r"env: [‘']([^\s’']+)[’']: No such file"),
    (PythonModule, r"No module named '([^'.]+)"),
    (Tool, r"make(?:\[\d+\])?: ([^\s:]+): No such file"),
    (SourceFile, r"'((?:/work|\.\.)/src/[^']+)', needed by "),
    (Library, r"'/usr/[^']*/(lib[^/']+)', needed by "),
    // CMake
    (SourceFile, r"(?:Cannot find source file|could not find requested file): (\S+)"),
    (SourceFile, r#"given source "([^"]+)" which is not an existing directory"#),
    (SourceFile, r"The source directory (.+?) does not contain a CMakeLists"),
    (Package, r#"package configuration file provided by "([^"]+)""#),
    (Package, r#"configuration file for package "([^"]+)""#),
    (Package, r"Could NOT find ([^\s:,]+)"),
    (Package, r"required packages were not found: ((?:- \S+ ?)+)"),
    (Package, r"None of the required '([^';]+)"),
    (Package, r"links to: ([\w.+-]+)::\S+ but the target was not found"),
    (Package, r"are set to NOTFOUND.*? files: (\w+?)(?:_LIBRAR(?:Y|IES)|_LIBS?|_INCLUDE_DIRS?)? "),
    (Header, r"Could not find \S+ using the following files: ([^\s,]+)"),
    (Library, r"Could not find \S*(?i:lib)\S* using the following names: ([^\s,]+)"),
    (Tool, r"Could not find \S+ using the following names: ([^\s,]+)"),
    (Tool, r"No CMAKE_(?:ASM_)?(\w+)_COMPILER could be found"),
    // Meson
    (SourceFile, r"ERROR: File (.+) does not exist"),
    (Package, r#"Dependency ["']([^"']+)["'] (?:is required but )?not found"#),
    (Package, r"(?:Dependency lookup for|Invalid version, need) '?([^\s']+)"),
    (Tool, r"Program '([^\s']+)[^']*' not found"),
    (Tool, r"Unknown compiler\(s\): \[\['([^']+)'"),
    (Library, r"library '([^']+)' not found"),
    (Header, r"header '([^']+)' not (?:found|usable)"),
    (PythonModule, r"is missing modules: (.+)"),
];

/// A project's own words while it configures. They count only if no other rule has matched.
pub const GUESSED: &[(Need, &str)] = &[
    (
        Package,
        r"(?i:(?:did not|could not|couldn't|cannot|can't|unable to|failed to) (?:find|locate) (?:(?:the|an?|required) )*)([A-Z][\w+-]*(?: [A-Z][\w+-]*)*|[\w+-]+)",
    ),
    (
        Package,
        r"([\w+-]+)(?: (?:development )?(?:library|libraries|package|headers?|files))? (?:(?:is|was|were) )?(?i:not found)",
    ),
];

pub const NO_NAMES: &[&str] = &["any", "directory", "file", "files", "path", "version"];

pub const NETWORK_SIGNS: &[&str] = &[
    "Could not resolve host",
    "Couldn't resolve host",
    "Network is unreachable",
    "Temporary failure in name resolution",
    "unable to resolve host",
];
/// An error that follows from a failure of the network, which may stand elsewhere in the logs.
pub const AFTER_DOWNLOAD: &str = r"(?i)download|clone|Build step for";
/// What was to be downloaded: FetchContent's name for it, or else its address.
pub const DOWNLOAD_NAMES: &[&str] =
    &[r"Build step for (\S+) failed", r#"((?:https?|git|ftp)://[^\s'"]+)"#];
/// Group 1 is the dependency that the wrap stands in for, if it does.
pub const WRAP_NEEDED: &str = r"(?:fallback subproject for the dependency (\S+).*\s+(?:Use of fallback.*\s+)?)?.*ERROR: Automatic wrap-based subproject downloading";

pub const TEST_NEEDS: &[&str] = &["ModuleNotFoundError", "error while loading shared libraries"];

pub const LINK_SIGNS: &[&str] =
    &["ld returned 1 exit status", "undefined reference to", "multiple definition of"];

/// A file and a line, from a compiler, CMake, CMake's call stack or Meson.
pub const PLACE: &str = r"^\s*(?:CMake Error at )?(.+?):(\d+)(?::\d+)?(?:: (?:fatal )?(?i:error)|: undefined reference| \(\w+\))";

/// Where the excerpt starts, best first.
pub const EXCERPT_MARKERS: &[&str] = &[
    "The following tests FAILED",
    "Summary of Failures",
    "CMake Error",
    "FAILED: ",
    "ERROR: ",
    "ninja: error",
    "No tests were found",
    "stillmade: ",
    "cp: ",
];
