//! What a build system must supply.

use std::collections::BTreeMap;

use stillmade_engine::Step;
use stillmade_policy::Profile;
use stillmade_protocol::{
    RelativePath,
    build::{Need, Requirement},
    tree::Inventory,
    worker::{Build, Error, Generator, System, Workaround},
};
use stillmade_source::preflight::BuildLanguage;

use crate::{
    build::pins::{Pins, Project},
    tools::HelperProgram,
};

pub trait BuildSystem {
    fn about(&self) -> &'static About;

    /// The variables that make this system find the build's dependencies, as `NAME=VALUE`. The
    /// dependencies are installed in `prefix`, and each one's source is in a folder of `sources`.
    fn search_paths(&self, _prefix: &str, _sources: &str) -> Vec<String> {
        Vec::new()
    }

    /// What the system's own steps need to build a folder, whether or not the runtime has it.
    fn tools(&self, _files: Folder, _request: &Build) -> Vec<Requirement> {
        Vec::new()
    }

    /// What the project's lock file pins. Every build of the project needs all of it.
    fn locked(&self, _project: Project) -> Result<Pins, Error> {
        Ok(Pins::default())
    }

    /// The commands that configure, compile, test and install. Tests must run one at a time, because
    /// many suites share files between their tests. An option that the system lacks is an error.
    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error>;

    /// Picks the lines of the errors out of the logs of a failed `configure` stage.
    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str>;

    /// Finds a download that the system itself declined to make, and which failed the build.
    fn declined_download<'a>(
        &self,
        _errors: &[String],
        _logs: Logs<'a>,
    ) -> Option<DeclinedDownload<'a>> {
        None
    }

    /// Removes what the system puts in front of the lines that a subproject logs.
    fn without_subproject<'a>(&self, line: &'a str) -> &'a str {
        line
    }
}

/// The constant facts about a build system.
pub struct About {
    /// The value of `system` in a request.
    pub id: System,
    /// The name that messages use.
    pub name: &'static str,
    pub language: BuildLanguage,
    /// How the build files ask for something. Each rule is a regular expression whose group 1 has
    /// names, among other words.
    pub need_rules: &'static [(Need, &'static str)],
    pub plan_rules: PlanRules,
    pub profile: Profile,
    /// Whether the system writes what it builds among the sources, and not in the build folder.
    pub builds_in_source: bool,
    /// The worker's own files that the steps expect in `/inputs`.
    pub(crate) support_files: &'static [HelperProgram],
    pub log_rules: LogRules,
}

/// What authoring must know to check the options and the edits in a model's plan.
pub struct PlanRules {
    /// A regular expression for the paths of the files that declare the project's options.
    pub option_files: &'static str,
    /// The options that a plan may not set, because they would move the install tree or undo
    /// something else that the worker relies on.
    pub reserved_options: &'static [&'static str],
    /// The endings that give an option's type, and are no part of its name.
    pub type_suffixes: &'static [&'static str],
    /// Regular expressions for the values that turn an option off, besides the usual `0`, `off`,
    /// `no`, `n`, `false`, `disabled` and `none`.
    pub off_values: &'static [&'static str],
    /// A regular expression for text that brings a dependency or a subfolder into the build. Group 1
    /// has the name of the dependency or the subfolder.
    pub brings_in: &'static str,
}

/// What a request asks of a build system. The names in it are validated, so none is an option.
pub struct BuildOptions<'a> {
    /// The folder with the top build file.
    pub source_folder: &'a str,
    /// The name of the top build file.
    pub build_file: &'a str,
    /// The files of the source, seen from the folder with the top build file.
    pub files: Folder<'a>,
    /// The folder that artifacts are taken from.
    pub build_folder: &'a str,
    /// Where the installed files will be when they run.
    pub prefix: &'a str,
    /// If the request asks for an install, the folder that stands for `/` while installing.
    pub install_root: Option<&'a str>,
    pub parallel_jobs: &'a str,
    pub generator: Option<Generator>,
    pub definitions: &'a BTreeMap<String, String>,
    pub targets: &'a [String],
    pub test: bool,
    pub workarounds: &'a [Workaround],
}

/// One folder of a source.
#[derive(Clone, Copy)]
pub struct Folder<'a> {
    pub inventory: &'a Inventory,
    /// `None` is the top of the source.
    pub path: Option<&'a RelativePath>,
}

impl Folder<'_> {
    pub fn has(&self, name: &str) -> bool {
        let path = self.path.map_or(name.into(), |folder| format!("{folder}/{name}"));
        self.inventory.find(&path).is_some()
    }

    /// Whether the path of any file in or below the folder has this ending.
    pub fn has_ending(&self, ending: &str) -> bool {
        let top = self.path.map_or(String::new(), |folder| format!("{folder}/"));
        let mut paths = self.inventory.entries().iter().map(|it| it.path.as_str());
        paths.any(|path| path.starts_with(&top) && path.ends_with(ending))
    }
}

impl BuildOptions<'_> {
    pub fn uses(&self, workaround: Workaround) -> bool {
        self.workarounds.contains(&workaround)
    }

    /// Returns `-DNAME=VALUE` arguments. The request's own come last, and so override the defaults.
    pub fn define(&self, defaults: &[(&str, &str)]) -> Vec<String> {
        let own = self.definitions.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        defaults
            .iter()
            .copied()
            .chain(own)
            .map(|(name, value)| format!("-D{name}={value}"))
            .collect()
    }
}

pub fn step(stage: &'static str, fixed: &[&str], requested: &[String]) -> Step {
    let fixed = fixed.iter().map(ToString::to_string);
    Step::new(stage, fixed.chain(requested.iter().cloned()).collect())
}

#[derive(Clone, Copy)]
pub struct Logs<'a> {
    pub stdout: &'a str,
    pub stderr: &'a str,
}

pub struct DeclinedDownload<'a> {
    /// What the system would have downloaded, if the log names it.
    pub name: Option<&'a str>,
    /// The package that would have made the download needless, if the log names one.
    pub package: Option<&'a str>,
    /// How the project would pin it, if that is the same for every download of this system.
    pub remedy: Option<&'static str>,
}

/// How to read a system's logs. Each text is a regular expression, unless its field says otherwise.
pub struct LogRules {
    /// Errors about something missing, with one or more names in group 1. The first match wins.
    pub missing: &'static [(Need, &'static str)],
    /// Errors that name a file, in group 1, and a line, in group 2.
    pub places: &'static [&'static str],
    /// Lines at which the excerpt in a failure's message may start.
    pub excerpts: &'static [(CauseRank, &'static str)],
    /// Errors that follow from a network failure, which may be logged elsewhere.
    pub after_download: &'static [&'static str],
    /// Lines that name a failed download, in group 1.
    pub download_names: &'static [&'static str],
    /// The literal start of an error that is wrapped over the lines which follow.
    pub wrapped_errors: &'static [&'static str],
    /// The literal start of a warning.
    pub warnings: &'static [&'static str],
    /// A literal line by which the system reports that there are no tests, and still exits with 0.
    pub no_tests: &'static [&'static str],
    /// Lines that report a search, each after the kind of feature that was searched for. The group
    /// `name` is the feature, `no` matches only if the search failed, and `kind` overrides the kind.
    pub features: &'static [(&'static str, &'static str)],
}

impl LogRules {
    pub const NONE: Self = Self {
        missing: &[],
        places: &[],
        excerpts: &[],
        after_download: &[],
        download_names: &[],
        wrapped_errors: &[],
        warnings: &[],
        no_tests: &[],
        features: &[],
    };
}

/// How well a line of a log explains a failure, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CauseRank {
    TestSummary,
    ErrorBlock,
    FailedCommand,
    ErrorLine,
    Other,
}
