//! Builds with CMake, through Ninja or Make.

use stillmade_engine::Step;
use stillmade_policy::CMAKE;
use stillmade_protocol::{
    build::Need::*,
    worker::{Error, Generator, System, Workaround},
};
use stillmade_source::preflight::BuildLanguage;

use super::{
    in_source::COMMON,
    interface::{About, BuildOptions, BuildSystem, CauseRank, LogRules, Logs, PlanRules, step},
};
use crate::tools::HelperProgram;

/// The hooks serve dependencies to FetchContent, and log what each `find_*` command finds.
const HOOKS: HelperProgram = HelperProgram::data("hooks.cmake");
const LIST_DOWNLOADS: HelperProgram = HelperProgram::data("systems/cmake_downloads.py");
const CONFIGURE: HelperProgram = HelperProgram::data("systems/cmake.sh");

/// If a host cannot be reached, CMake tries a download again for minutes. If a proxy cannot, it stops.
const NO_RETRIES: [&str; 2] = ["env", "all_proxy=http://offline.invalid"];

const ABOUT: About = About {
    id: System::Cmake,
    name: "CMake",
    language: BuildLanguage {
        build_files: &["CMakeLists.txt"],
        // A find module says how to locate a library, but not that the project uses the library.
        is_included: |name| name.ends_with(".cmake") && !name.starts_with("Find"),
        comment_starts: &["#[[", "#[="],
        comment_ends: &["]]", "=]"],
        clues: &[
            ("embedded-python", r"pythonlibs|python3?\b.*\bdevelopment"),
            ("download", "fetchcontent_declare|externalproject_add|cpmaddpackage"),
        ],
        any_qt: &[r"find_package\s*\(\s*qt\$\{"],
    },
    need_rules: &[
        (Package, r"(?i)\bfind_(?:package|dependency)\s*\(\s*([\w.+-]+)"),
        (Package, r"(?i)\bpkg_check_modules\s*\(\s*\S+([^)]*)"),
        (
            Package,
            r"(?i)\b(?:libfind_)?pkg_(?:search_module|detect)\s*\(\s*\S+\s+(?:(?:REQUIRED|QUIET|IMPORTED_TARGET)\s+)*(\S+?)[\s)]",
        ),
        (Library, r"(?i)\bfind_library\s*\(\s*\S+\s+(?:NAMES\s+)?(\S+?)[\s)]"),
        (Header, r#"(?i)\bfind_path\s*\(\s*\S+\s+(?:NAMES\s+)?"?([\w/.+-]+\.h\w*)"#),
    ],
    plan_rules: PlanRules {
        option_files: r"(CMakeLists\.txt|\.cmake)\z",
        reserved_options: &["CMAKE_INSTALL_PREFIX", "CMAKE_PROJECT_TOP_LEVEL_INCLUDES"],
        type_suffixes: &[":BOOL", ":STRING"],
        off_values: &["ignore", ".*notfound"],
        brings_in: r"(?i)\b(?:find_package|find_library|pkg_check_modules|add_subdirectory)\s*\(([^)]*)",
    },
    profile: CMAKE,
    builds_in_source: false,
    support_files: &[COMMON, CONFIGURE, HOOKS, LIST_DOWNLOADS],
    log_rules: RULES,
};

pub struct CMake;

impl BuildSystem for CMake {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn search_paths(&self, prefix: &str, _: &str) -> Vec<String> {
        vec![format!("CMAKE_PREFIX_PATH={prefix}")]
    }

    fn steps(&self, options: &BuildOptions) -> Result<Vec<Step>, Error> {
        let BuildOptions { source_folder: source, build_folder: build, parallel_jobs, .. } =
            *options;
        let generator = match options.generator.unwrap_or(Generator::Ninja) {
            Generator::Ninja => "Ninja",
            Generator::Make => "Unix Makefiles",
        };
        let hooks = HOOKS.in_inputs();
        let mut defaults = vec![
            ("CMAKE_BUILD_TYPE", "Release"),
            ("CMAKE_INSTALL_PREFIX", options.prefix),
            ("CMAKE_PROJECT_TOP_LEVEL_INCLUDES", &hooks),
        ];
        if options.uses(Workaround::Lenient) {
            defaults.push(("CMAKE_POLICY_VERSION_MINIMUM", "3.5"));
        }
        let definitions = options.define(&defaults);
        let targets =
            Vec::from_iter(options.targets.iter().flat_map(|it| ["--target".into(), it.clone()]));
        let configure =
            ["bash", &CONFIGURE.in_inputs(), "-S", source, "-B", build, "-G", generator];
        let mut steps = vec![
            step("configure", &configure, &definitions),
            step("compile", &["cmake", "--build", build, "--parallel", parallel_jobs], &targets),
        ];
        for step in &mut steps {
            step.command.splice(..0, NO_RETRIES.map(String::from));
        }
        if options.test {
            let test = ["ctest", "--test-dir", build, "--output-on-failure", "--no-tests=error"];
            steps.push(step("test", &test, &[]));
        }
        if let Some(root) = options.install_root {
            let install = ["env", &format!("DESTDIR={root}"), "cmake", "--install", build];
            steps.push(step("capture", &install, &[]));
        }
        Ok(steps)
    }

    /// An error is a block on standard error, which lasts until CMake's next message.
    fn configure_errors<'a>(&self, logs: Logs<'a>) -> Vec<&'a str> {
        let mut is_error = false;
        let is_in_error = |line: &&str| {
            is_error = line.starts_with("CMake Error") || is_error && !line.starts_with("CMake ");
            is_error
        };
        logs.stderr.lines().filter(is_in_error).collect()
    }
}

const RULES: LogRules = LogRules {
    missing: &[
        (SourceFile, r"(?:Cannot find source file|could not find requested file): (\S+)"),
        (SourceFile, r#"given source "([^"]+)" which is not an existing directory"#),
        (SourceFile, r"The source directory (.+?) does not contain a CMakeLists"),
        // A component that is missing is a better clue than the package that it belongs to.
        (Package, r#"Expected Config file at "[^"]*/(\w+)Config\.cmake" does NOT exist"#),
        (Package, r#"package configuration file provided by "([^"]+)""#),
        (Package, r#"configuration file for package "([^"]+)""#),
        (Package, r"/Find(Qt[34])\.cmake:\d+"),
        (Package, r"Could NOT find ([^\s:,]+)"),
        (Package, r"required packages were not found: ((?:- \S+ ?)+)"),
        (Package, r"None of the required '([^';]+)"),
        (Package, r"links to: ([\w.+-]+)::\S+ but the target was not found"),
        (
            Package,
            r"are set to NOTFOUND.*? files: (\w+?)(?:_LIBRAR(?:Y|IES)|_LIBS?|_INCLUDE_DIRS?)? ",
        ),
        (Header, r"Could not find \S+ using the following files: ([^\s,]+)"),
        (Library, r"Could not find \S*(?i:lib)\S* using the following names: ([^\s,]+)"),
        (Tool, r"Could not find \S+ using the following names: ([^\s,]+)"),
        (Tool, r"No CMAKE_(?:ASM_)?(\w+)_COMPILER could be found"),
    ],
    places: &[r"^\s*(?:CMake Error at )?(.+?):(\d+) \(\w+\)"],
    excerpts: &[
        (CauseRank::TestSummary, "^The following tests FAILED"),
        (CauseRank::ErrorBlock, "^CMake Error"),
        (CauseRank::Other, "^No tests were found"),
    ],
    after_download: &["(?i)Build step for"],
    download_names: &[r"Build step for (\S+) failed", r"The last download was from (\S+)"],
    wrapped_errors: &["CMake Error"],
    warnings: &["CMake Warning"],
    features: &[
        (
            "",
            r"^-- stillmade: (?:found|(?<no>without)) (?<kind>package|feature|library|file|program|patch) (?<name>.+)",
        ),
        ("header", r"^-- Looking for (?:C\+\+ include )?(?<name>\S+\.h\w*) - (?<no>not )?found$"),
    ],
    ..LogRules::NONE
};
