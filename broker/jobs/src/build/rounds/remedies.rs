//! What to try after a failure that no package mends. No remedy is about one project.

use stillmade_domain::Cause;
use stillmade_policy::LARGE_BUILD;
use stillmade_protocol::{
    build::Need,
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
const LIMITS: [Cause; 5] = [
    Cause::MemoryLimit,
    Cause::TaskLimit,
    Cause::ScratchLimit,
    Cause::InodeLimit,
    Cause::WallLimit,
];
/// No other way of building brings what the source lacks, or passes a test that fails.
const FINAL: [Cause; 4] =
    [Cause::DownloadAttempt, Cause::MissingSubmodule, Cause::MissingLfsObject, Cause::TestFailed];

/// Each workaround comes with a regular expression for the errors that it can mend, and with its note.
const SIGNS: [(Workaround, &str, &str); 5] = [
    (Workaround::Git, "(?i)not a git repository|return code: 128", "a stand-in for Git"),
    (
        Workaround::Lenient,
        r"error: .*\[-[Wf]|multiple definition of|undefined reference to|DSO missing|Compatibility with CMake <|cannot create executables|recompile with -fPI",
        "lenient compiler settings",
    ),
    (
        Workaround::StandardHeaders,
        r"is defined in header|forget to .#include|note: include .<|error: .*(?:is not a member of .std|unknown type name .u?int|incomplete type .(?:const )?std::|.(?:u?int\d+_t|size_t). (?:does not name|has not been))",
        "the standard headers included",
    ),
    (
        Workaround::NewStandard,
        r"(?:error|note): .*(?:requires? (?:at least )?C\+\+ ?1[47]|only available (?:with|from) .*\+\+1[47]|C\+\+ versions less than|in namespace .std. does not name)",
        "C++17",
    ),
    (
        Workaround::OldStandard,
        r"error: .*(?:ISO C\+\+1[17]|conflicting types for .getline|is ambiguous|comparison object must be|no match for .operator|cannot convert .std::)|undefined reference to|multiple definition of",
        "older standards of C and C++",
    ),
];

/// Lists the requests that are worth a round, best first, each with a note for a person.
pub fn for_failure(planner: &Planner, history: &History) -> Result<Vec<(Build, String)>, Error> {
    let round @ EndedRound { build, conclusion, .. } = history.furthest();
    let Some(failure) = round.failure() else { return Ok(Vec::new()) };
    let is_among = |causes: &[Cause]| causes.iter().any(|it| failure.cause == *it);
    if is_among(&LIMITS) {
        let large =
            (Build { large: Some(true), ..build.clone() }, "Going on in the large profile.".into());
        return Ok(Vec::from_iter((planner.config.slots(&LARGE_BUILD) > 0).then_some(large)));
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
    let is_install = stage == "capture" && failure.cause != Cause::ArtifactCheck;
    // An old configure script hides the compiler's errors, and takes each for a missing feature.
    let has_script = matches!(system, System::Autotools | System::Make);
    offer(Workaround::Lenient, has_script && stage == "configure", "lenient compiler settings");
    // The lenient compiler also searches the subfolder in which a package keeps its headers.
    let has_unfound_header = failure.missing.iter().flatten().any(|it| it.kind == Need::Header);
    offer(
        Workaround::Lenient,
        has_unfound_header && (has_script || system == System::Qmake),
        "lenient compiler settings",
    );
    offer(Workaround::PartialInstall, is_install, "an install that goes on after errors");
    offer(
        Workaround::Regenerate,
        system == System::Autotools && planner.folder().has("configure"),
        "a fresh configure script",
    );
    offer(Workaround::Qt6, system == System::Qmake, "Qt 6");

    let is_ninjas_fault = shows("ninja: error|Ninja generator") && !shows("unknown target");
    if system == System::Cmake && build.generator.is_none() && is_ninjas_fault {
        let with_make = Build { generator: Some(Generator::Make), ..build.clone() };
        remedies.push((with_make, "Trying again with Make in place of Ninja.".into()));
    }
    remedies.extend(without_implicated(planner, build, failure)?);
    let mut later = detect::alternatives(inventory, build.subdir.as_ref())
        .into_iter()
        .skip_while(|it| *it != system);
    if let (None, None, Some(other)) =
        (planner.first.system, &planner.first.definitions, later.nth(1))
    {
        let note = format!("Trying the project's other build system, {other}.");
        remedies
            .push((Build { system: Some(other), generator: None, ..planner.first.clone() }, note));
    }
    Ok(remedies)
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
