//! How compilers, linkers, shells, Make, Ninja and Python word their failures, whichever build system
//! runs them. No rule is about one project.

use stillmade_protocol::build::Need::{self, *};

use super::systems::{CauseRank, LogRules, SYSTEMS};

pub const COMMON: LogRules = LogRules {
    missing: &[
        (Header, r":\d+: fatal error: (\S+): No such file or directory"),
        (Library, r"cannot find -l:?([^\s:]+)"),
        (Library, r"ld: cannot find /usr/\S*/(lib[^\s/:]+)"),
        (Library, r"error while loading shared libraries: ([^\s:]+)"),
        (Package, r"Package '([^\s']+)',? (?:required by '[^']*', )?not found"),
        (Package, r"Package (\S+) was not found in the pkg-config search path"),
        (Package, r"No package '([^\s']+)' found"),
        (
            Tool,
            r": (\w+?)(?:_EXECUTABLE|_PROGRAM|_COMMAND|_EXE|_BIN)?-NOTFOUND: (?:not found|No such)",
        ),
        // A macro that Autoconf did not know is left in the script, and the shell takes it for a command.
        (Macro, r"configure: (?:line )?\d+: ([A-Z][A-Z0-9]*_[A-Z0-9_]+): (?:command )?not found"),
        (Tool, r"(?:\S: \d+|line \d+): (?:exec: )?([^\s:]+): (?:command )?not found"),
        (Tool, r"sh: ([^\s:]+): (?:command )?not found"),
        (Tool, r"line \d+: (/usr/s?bin/[^\s:]+): No such file"),
        (Tool, r": (/[^\s:]+): bad interpreter"),
        (Tool, r"env: [‘']([^\s’']+)[’']: No such file"),
        (Tool, r#"Can't exec "([^\s"]+)": No such file"#),
        (Tool, r"make(?:\[\d+\])?: ([^\s:]+): (?:No such file|Command not found)"),
        (PythonModule, r"No module named '([^'.]+)"),
        (PerlModule, r"you may need to install the ([\w:]+) module"),
        (PerlModule, r"Can't locate (\S+\.p[lm]) in @INC"),
        (SystemFile, r"^\S+:\d+: (/usr/[^\s:]+): No such file"),
        (SystemFile, r"\d+: \.: cannot open (/usr/[^\s:]+)"),
        (SystemFile, r#"failed to load (?:external entity )?"(/usr/[^"]+|http[^"]*docbook[^"]*)""#),
        (SystemFile, r"Attempt to load network entity:? (http\S*docbook\S*)"),
        (SourceFile, r"'((?:/work|\.\.)/src/[^']+)', needed by "),
        (Library, r"'/usr/[^']*/(lib[^/']+)', needed by "),
        (Library, r"No rule to make target '-l([^']+)'"),
        (SystemFile, r"No rule to make target '(/usr/[^']+)'"),
        (SourceFile, r"No rule to make target '([^']+)', needed by "),
        (SourceFile, r"No rule to make target '([^'\s]*[/.][^']*)'"),
        (SystemFile, r"make(?:\[\d+\])?: \*\*\* (/\S+): No such file or directory"),
        (SourceFile, r"make(?:\[\d+\])?: \*\*\* (\S+): No such file or directory"),
        (SourceFile, r"automake.*: error: cannot open < (\S+):"),
    ],
    places: &[
        r"^\s*(.+?):(\d+)(?::\d+)?: (?:(?:fatal )?(?i:error)|undefined reference)",
        r" from (.+):(\d+):$",
    ],
    excerpts: &[
        (CauseRank::FailedCommand, "^FAILED: "),
        (CauseRank::ErrorLine, "^ninja: error"),
        (CauseRank::ErrorLine, r"^make(?:\[\d+\])?: \*\*\* .*  Stop\.$"),
        (
            CauseRank::ErrorLine,
            r"^\S*ld: cannot find|undefined reference to|multiple definition of",
        ),
        (CauseRank::Other, "^stillmade: "),
        (CauseRank::Other, "^cp: "),
    ],
    after_download: &["(?i)download|clone"],
    download_names: &[r#"((?:https?|git|ftp)://[^\s'"]+)"#],
    ..LogRules::NONE
};

/// The rules of every build system apply to every log, because a project may build a subproject with
/// another system.
pub fn of_systems<T>(
    pick: fn(&'static LogRules) -> &'static [T],
) -> impl Iterator<Item = &'static T> {
    SYSTEMS.iter().flat_map(move |system| pick(&system.about().log_rules))
}

/// The usual wordings of a project's own message about something missing. These rules count only
/// while the project is configured, and only if no other rule has matched.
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

/// Words that [`GUESSED`] can capture, but which name no package.
pub const NOT_NAMES: &[&str] = &["any", "directory", "file", "files", "path", "version"];

pub const NETWORK_SIGNS: &[&str] = &[
    "Could not resolve host",
    "Couldn't resolve host",
    "Could not resolve proxy",
    "Couldn't resolve proxy",
    "Network is unreachable",
    "Temporary failure in name resolution",
    "unable to resolve host",
];

/// The only errors of a test that show something missing. Tests print other errors on purpose.
pub const TEST_NEEDS: &[&str] = &["ModuleNotFoundError", "error while loading shared libraries"];

/// What Python 3 says of a script for Python 2.
pub const PYTHON_2_SIGNS: &[&str] = &[
    "SyntaxError: Missing parentheses in call to",
    "SyntaxError: multiple exception types must be parenthesized",
];

pub const LINK_SIGNS: &[&str] =
    &["ld returned 1 exit status", "undefined reference to", "multiple definition of"];
