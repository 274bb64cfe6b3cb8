//! Tells the driver which programs to stand in for during a step, and so applies the workarounds that
//! no build system has an option for.

use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    build::stand_in::{
        C_OPTIONS, COMMIT, CXX_OPTIONS, FINDS_HEADERS, INSTALL_ROOT, LENIENT, LINK_OPTIONS,
    },
    worker::{Build, Workaround},
};

use super::systems::About;
use crate::tools::{DRIVER, HelperProgram};

/// Headers that the C and C++ libraries once had.
const RETIRED_HEADERS: [&str; 7] = [
    "systems/retired-headers/fstream.h",
    "systems/retired-headers/iomanip.h",
    "systems/retired-headers/iostream.h",
    "systems/retired-headers/stream.h",
    "systems/retired-headers/stropts.h",
    "systems/retired-headers/sys/sysctl.h",
    "systems/retired-headers/xlocale.h",
];
const OLD_STDIO: HelperProgram = HelperProgram::data("systems/old-headers/stdio.h");
const STANDARD_HEADERS: HelperProgram = HelperProgram::data("systems/standard-headers.h");
const ADAPTER_HEADER: HelperProgram = HelperProgram::data("include/stillmade_adapter.h");

/// In a group, the linker searches the libraries again and again, so their order does not matter.
const LENIENT_FIRST: &str = "-fcommon -fPIC -Wl,--copy-dt-needed-entries -Wl,--start-group";
const LENIENT_LINK: &str = "-lm -Wl,--end-group -Wl,--allow-multiple-definition";

/// Lists the files that every build finds in `/inputs`.
pub(crate) fn files() -> Vec<HelperProgram> {
    let retired = RETIRED_HEADERS.map(HelperProgram::data);
    [DRIVER, OLD_STDIO, STANDARD_HEADERS, ADAPTER_HEADER].into_iter().chain(retired).collect()
}

/// Returns the words that go before a build system's command of this `stage`.
pub fn launcher(
    system: &About,
    request: &Build,
    commit: &str,
    stage: &str,
    install_root: &str,
) -> Vec<String> {
    let install_root = (stage == "capture").then_some(install_root);
    let mut words = vec!["env".to_owned()];
    words.extend(compiler_variables(request));
    // An edit of the source can then include the adapter's header, whatever the build system.
    words.push(format!("CPATH={}/include", TreeMount::Inputs.path()));
    words.extend(request.uses(Workaround::Lenient).then(|| format!("{LENIENT}=1")));
    // While a project configures, a missing header is an answer and no error.
    let finds_headers = request.uses(Workaround::Lenient) && stage != "configure";
    words.extend(finds_headers.then(|| format!("{FINDS_HEADERS}=1")));
    words.extend(request.uses(Workaround::Git).then(|| format!("{COMMIT}={commit}")));
    words.extend(install_root.map(|root| format!("{INSTALL_ROOT}={root}")));
    words.extend([DRIVER.in_inputs(), "stand-in".into()]);
    // CMake and Meson report their own searches, and ask pkg-config for mere hints too.
    words.extend(system.builds_in_source.then(|| "--report-misses".into()));
    let may_fail = install_root.is_some() && request.uses(Workaround::PartialInstall);
    words.extend(may_fail.then(|| "--pass-over-failure".into()));
    words.push("--".into());
    words
}

fn compiler_variables(request: &Build) -> Vec<String> {
    let ([c_first, c_last], [cxx_first, cxx_last]) = (C_OPTIONS, CXX_OPTIONS);
    let headers = format!("-include{}", STANDARD_HEADERS.in_inputs());
    let old_headers = format!("-isystem{}", OLD_STDIO.in_inputs().trim_end_matches("/stdio.h"));
    let retired_headers = format!("-idirafter{}/systems/retired-headers", TreeMount::Inputs.path());
    let options = [
        (Workaround::Lenient, c_first, LENIENT_FIRST),
        (Workaround::Lenient, cxx_first, LENIENT_FIRST),
        (Workaround::Lenient, c_last, "-fpermissive -Wno-error"),
        (Workaround::Lenient, cxx_last, "-fpermissive -Wno-error -Wno-narrowing"),
        (Workaround::Lenient, LINK_OPTIONS, LENIENT_LINK),
        (Workaround::StandardHeaders, c_last, &headers),
        (Workaround::StandardHeaders, cxx_last, &headers),
        (Workaround::OldStandard, c_first, "-fgnu89-inline"),
        (Workaround::OldStandard, c_first, &old_headers),
        (Workaround::OldStandard, cxx_first, "-std=gnu++11"),
        (Workaround::OldStandard, c_first, &retired_headers),
        (Workaround::OldStandard, cxx_first, &retired_headers),
        (Workaround::NewStandard, cxx_last, "-std=gnu++17"),
    ];
    let assign = |variable| {
        let used = options.iter().filter(|it| it.1 == variable && request.uses(it.0));
        let value = Vec::from_iter(used.map(|it| it.2)).join(" ");
        (!value.is_empty()).then(|| format!("{variable}={value}"))
    };
    [c_first, c_last, cxx_first, cxx_last, LINK_OPTIONS].into_iter().filter_map(assign).collect()
}
