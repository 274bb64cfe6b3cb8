//! What to try after a failure that no package mends. No remedy is about one project.

use stillmade_domain::Cause;
use stillmade_policy::LARGE_BUILD;
use stillmade_protocol::{
    build::{Need, stand_in::present_name},
    worker::{Build, Error, Failure, Generator, System, Workaround},
};

use super::{
    history::{EndedRound, History},
    planner::Planner,
};
use crate::build::{
    detect,
    needs::{Finder, scan::includes},
    pattern,
};

const MAX_FAILING_FILE_BYTES: u64 = 4 << 20;
/// No other way of building brings what the source lacks, or passes a test that fails.
const FINAL: [Cause; 4] =
    [Cause::DownloadAttempt, Cause::MissingSubmodule, Cause::MissingLfsObject, Cause::TestFailed];

/// Each workaround comes with a regular expression for the errors that it can mend, and with its note.
const SIGNS: [(Workaround, &str, &str); 5] = [
    (
        Workaround::Git,
        "(?i)not a git repository|return code: 128|unable to detect version",
        "a stand-in for Git",
    ),
    (
        Workaround::Lenient,
        r"error: .*\[-[Wf]|multiple definition of|undefined reference to|DSO missing|Compatibility with CMake < \S+ has been|cannot create executables|recompile with -fPI|unrecognized command-line option|does not support x86-64|\w-config: (?:command )?not found",
        "lenient compiler settings",
    ),
    (
        Workaround::StandardHeaders,
        r"is defined in header|template with C linkage|forget to .#include|note: include .<|error: .*(?:is not a member of .std|unknown type name .u?int|incomplete type .(?:const )?std::|.(?:u?int\d+_t|size_t). (?:does not name|has not been))",
        "the standard headers included",
    ),
    (
        Workaround::NewStandard,
        r"(?:error|note): .*(?:requires? (?:at least )?C\+\+ ?1[47]|only available (?:with|from) .*\+\+1[47]|C\+\+ versions less than|in namespace .std. does not name)",
        "C++17",
    ),
    (
        Workaround::OldStandard,
        r"error: .*(?:(?:stream|iomanip|stropts|sysctl|xlocale)\.h: No such|ISO C\+\+1[17]|conflicting types for .getline|is ambiguous|comparison object must be|no match for .operator|cannot convert .std::)|undefined reference to|multiple definition of",
        "older standards of C and C++",
    ),
];

/// Lists the requests that are worth a round, best first, each with a note for a person.
pub fn for_failure(planner: &Planner, history: &History) -> Result<Vec<(Build, String)>, Error> {
    let round @ EndedRound { build, conclusion, .. } = history.furthest();
    let Some(failure) = round.failure() else { return Ok(Vec::new()) };
    let is_among = |causes: &[Cause]| causes.iter().any(|it| failure.cause == *it);
    if failure.cause.parse().is_ok_and(Cause::is_profile_limit) {
        return Ok(for_limit(planner, build, failure));
    }
    let stage = failure.stage.as_deref().unwrap_or_default();
    if is_among(&FINAL) || !["configure", "compile", "link", "capture"].contains(&stage) {
        return Ok(Vec::new());
    }

    let inventory = &planner.files.inventory;
    let system = planner.system_of(build)?.about().id;
    let shows = |signs: &str| {
        let signs = pattern(signs);
        [&conclusion.stderr, &conclusion.stdout].iter().any(|log| signs.is_match(&log.text))
    };
    let mut remedies = Vec::new();
    let mut offer = |workaround, is_apt: bool, what: &str| {
        if is_apt && !history.has_tried_workaround(build, workaround) {
            let mut build = build.clone();
            build.workarounds.get_or_insert_default().push(workaround);
            remedies.push((build, format!("Trying again with {what}.")));
        }
    };
    SIGNS.iter().for_each(|(workaround, signs, what)| offer(*workaround, shows(signs), what));
    let is_install = stage == "capture"
        && !matches!(system, System::Cargo | System::Python)
        && failure.cause != Cause::ArtifactCheck
        && !shows("stillmade: the project installs nothing");
    // An old configure script hides the compiler's errors, and takes each for a missing feature.
    let is_pkg_configs_word = shows("configure: error: Package requirements");
    let may_have_misjudged = match system {
        System::Autotools => stage != "capture" && !is_pkg_configs_word,
        _ => system == System::Make && stage == "configure",
    };
    // A lenient build also searches the subfolder in which a package keeps its headers.
    let may_find_more = failure.missing.iter().flatten().any(|it| match it.kind {
        // Only a header that one of the build's packages holds is worth the search.
        Need::Header => it.detail.as_ref().is_some_and(|it| it.contains("the build has")),
        Need::Tool => it.name.ends_with("-config"),
        Need::Package => present_name(&it.name).is_some(),
        _ => false,
    });
    offer(Workaround::Lenient, may_have_misjudged || may_find_more, "lenient compiler settings");
    offer(Workaround::PartialInstall, is_install, "an install that goes on after errors");
    let ships_configure = system == System::Autotools && planner.folder().has("configure");
    let may_be_stale =
        ships_configure && failure.cause != Cause::CompilerError && !is_pkg_configs_word;
    offer(Workaround::Regenerate, may_be_stale, "a fresh configure script");
    offer(Workaround::Qt6, system == System::Qmake, "Qt 6");

    let is_ninjas_fault = shows("ninja: error|Ninja generator") && !shows("unknown target");
    if system == System::Cmake && build.generator.is_none() && is_ninjas_fault {
        let with_make = Build { generator: Some(Generator::Make), ..build.clone() };
        remedies.push((with_make, "Trying again with Make in place of Ninja.".into()));
    }
    remedies.extend(without_implicated(planner, build, failure)?);
    let mut later = detect::alternatives(inventory, build.subdir.as_ref())
        .into_iter()
        .skip_while(|it| *it != system)
        // Make would only run the same configure script again.
        .filter(|it| *it != System::Make || !ships_configure);
    if let (None, None, Some(other)) =
        (planner.first.system, &planner.first.definitions, later.nth(1))
    {
        let note = format!("Trying the project's other build system, {other}.");
        // What the project has turned out to need does not depend on how it is built.
        let Build { packages, optional_packages, .. } = build.clone();
        let system = Some(other);
        let first = planner.first.clone();
        remedies
            .push((Build { system, generator: None, packages, optional_packages, ..first }, note));
    }
    Ok(remedies)
}

fn for_limit(planner: &Planner, build: &Build, failure: &Failure) -> Vec<(Build, String)> {
    let mut remedies = Vec::new();
    if planner.config.slots(&LARGE_BUILD) > 0 {
        let large = Build { large: Some(true), ..build.clone() };
        remedies.push((large, "Going on in the large profile.".into()));
    }
    let is_compilers = matches!(failure.stage.as_deref(), Some("compile" | "link"));
    if failure.cause == Cause::MemoryLimit && is_compilers && !build.uses(Workaround::OneJob) {
        let mut build = build.clone();
        build.workarounds.get_or_insert_default().push(Workaround::OneJob);
        remedies.push((build, "Trying again with one compiler at a time.".into()));
    }
    remedies
}

/// The code for an optional feature can be older than the library that it uses. The packages under
/// suspicion are those whose headers the failing file includes.
fn without_implicated(
    planner: &Planner,
    build: &Build,
    failure: &Failure,
) -> Result<Option<(Build, String)>, Error> {
    let Planner { store, config, files, runtime, .. } = *planner;
    let entry = failure.path.as_ref().and_then(|it| files.inventory.find(it.as_str()));
    let (Some(entry), Some(optional)) =
        (entry.filter(|it| it.length <= MAX_FAILING_FILE_BYTES), &build.optional_packages)
    else {
        return Ok(None);
    };
    let finder = Finder::open(store, &config.packages, runtime, &[])?;
    let mut suspects = Vec::new();
    for header in includes(&String::from_utf8_lossy(&files.read(entry)?)).take(256) {
        suspects.extend(finder.suppliers(Need::Header, header)?);
    }
    let (dropped, kept): (Vec<_>, _) =
        optional.iter().cloned().partition(|it| suspects.iter().any(|name| name == it.as_str()));
    let names = Vec::from_iter(dropped.iter().map(ToString::to_string)).join(", ");
    let note =
        format!("Trying again without the optional {names}, with which {:?} fails.", entry.path);
    Ok((!dropped.is_empty())
        .then(|| (Build { optional_packages: Some(kept), ..build.clone() }, note)))
}
