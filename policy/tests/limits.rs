//! What each profile, and what is made from it, must amount to. The figures are the manual's.

#![cfg(test)]

use stillmade_policy::{
    CMAKE, COMPUTE, Ceilings, DEBUG, INTERACTIVE, Limits, OutputLimits, PROFILES, Profile, Role,
    config::Config,
    desktop::{Tool, ValueType},
    layout::{self, TreeMount},
    unit::{self, Names, Value},
    verdict::surplus_mounts,
};

const KIB: u64 = 1024;
const MIB: u64 = KIB * KIB;

#[test]
fn a_released_profile_never_changes() {
    // CPU, memory, tasks, scratch, inodes and seconds; then files, and MiB for each and for all.
    let expected = [
        ("linux-native-offline/1", [100, 512, 64, 96, 16_384, 60, 256, 64, 80]),
        ("linux-cmake-offline/1", [150, 1536, 128, 512, 65_536, 1200, 256, 256, 384]),
        ("linux-decode-offline/1", [100, 1024, 32, 64, 16_384, 600, 1, 1, 1]),
        ("linux-debug-offline/1", [150, 1536, 128, 512, 65_536, 3600, 0, 0, 0]),
        ("linux-meson-offline/1", [150, 1536, 128, 512, 65_536, 1200, 256, 256, 384]),
        ("linux-git-fetch/1", [100, 1024, 32, 512, 16_384, 600, 2, 480, 481]),
        ("linux-large-build-offline/1", [400, 12_288, 512, 6144, 524_288, 14_400, 256, 1024, 2048]),
        ("linux-native-interactive-offline/1", [200, 2048, 256, 256, 32_768, 7200, 256, 128, 192]),
        ("linux-native-render-offline/1", [200, 3072, 256, 1024, 32_768, 1800, 8, 1024, 1024]),
        ("linux-build-offline/1", [150, 2048, 256, 1280, 131_072, 3600, 256, 256, 384]),
        ("linux-layer-offline/1", [100, 1024, 64, 256, 16_384, 600, 1, 128, 128]),
        ("linux-native-large-offline/1", [200, 3072, 256, 1536, 65_536, 3600, 256, 1024, 1280]),
        ("linux-convert-offline/1", [150, 1536, 128, 1024, 65_536, 1800, 2, 1000, 1024]),
    ];
    assert_eq!(PROFILES.len(), expected.len());
    for (name, [cpu, memory, tasks, scratch, inodes, seconds, files, each, all]) in expected {
        let profile = Profile::named(name).unwrap();
        let limits = Limits {
            cpu_percent: cpu,
            memory_bytes: memory * MIB,
            swap_bytes: 0,
            tasks,
            scratch_bytes: scratch * MIB,
            scratch_inodes: inodes,
            wall_seconds: seconds,
        };
        let outputs = OutputLimits { files, file_bytes: each * MIB, total_bytes: all * MIB };
        assert_eq!((profile.name, profile.limits, profile.outputs), (name, limits, outputs));
    }
    assert_eq!(Profile::named("linux-native-offline/2"), None);
}

#[test]
fn only_the_profiles_that_need_a_way_in_or_out_have_one() {
    let those = |has: fn(&Profile) -> bool| {
        let names = PROFILES.iter().filter(|it| has(it)).map(|it| it.name);
        Vec::from_iter(names).join(" ").replace("linux-", "").replace("-offline/1", "")
    };
    assert_eq!(those(|it| it.has_proxy), "git-fetch/1");
    assert_eq!(those(|it| it.takes_input), "debug");
    assert_eq!(those(|it| it.overlays_source), "cmake debug meson large-build build");
    assert_eq!(those(|it| it.keeps_spare), "native decode");
    assert_eq!(
        those(|it| it.is_optional),
        "large-build native-interactive native-render build native-large"
    );
    assert_eq!(those(|it| it.default_slots == 0), "large-build");
    assert_eq!(those(Profile::has_display), "native-interactive");
}

#[test]
fn ceilings_and_timeouts_only_take_away() {
    assert_eq!(CMAKE.tightened(Ceilings::of(&CMAKE.limits)), Ok(CMAKE));
    let lower =
        Ceilings::of(&COMPUTE.limits).within(Ceilings { tasks: Some(5), ..Ceilings::default() });
    let limits = DEBUG.tightened(lower.within(Ceilings::of(&DEBUG.limits))).unwrap().limits;
    assert_eq!((limits.tasks, limits.memory_bytes, limits.scratch_bytes), (5, 512 * MIB, 96 * MIB));
    let allowed =
        [None, Some(0), Some(1), Some(60), Some(61)].map(|it| COMPUTE.wall_seconds(it).ok());
    assert_eq!(allowed, [Some(60), None, Some(1), Some(60), None]);
}

#[test]
fn a_service_is_its_roles_own_and_outlasts_the_wall_limit() {
    let names = Names::of("a1");
    let cgroup = "/stillmade.slice/stillmade-jobs.slice/stillmade-jobs-a1.slice";
    assert_eq!(names.slice_cgroup(), cgroup);
    assert_eq!(names.service_cgroup(Role::Job), format!("{cgroup}/stillmade-job-a1.service"));
    assert_eq!(names.service(Role::Display), "stillmade-job-a1-display.service");
    for (profile, seconds) in [(COMPUTE, 900 + 60 + 900), (INTERACTIVE, 7200 + 900)] {
        let properties = unit::service(&profile, Role::Job, &names, "account", "f0", "");
        let needs = ["stillmade-supervisor.service", "run-stillmade-runtimes-f0.mount"];
        for expected in [
            ("RuntimeMaxUSec", Value::U64(seconds * 1_000_000)),
            ("User", Value::Text("account".into())),
            ("RootDirectory", Value::Text("/run/stillmade/runtimes/f0".into())),
            ("BindsTo", Value::Texts(needs.map(String::from).into())),
        ] {
            assert!(properties.contains(&expected), "{expected:?}");
        }
    }
    let options = ("Options", Value::Text("loop,ro,nosuid,nodev".into()));
    assert!(unit::runtime_mount("image").contains(&options));
}

#[test]
fn the_budget_reaches_systemd_in_its_units() {
    let values = |text| {
        Vec::from_iter(
            unit::budget(&Config::parse(text).unwrap().budget).into_iter().map(|it| it.1),
        )
    };
    let set = values("budget = { cpu_percent = 250, memory_mib = 2048 }");
    assert_eq!(set, [Value::U64(2_500_000), Value::U64(2048 * MIB)]);
    assert_eq!(values(""), [Value::U64(u64::MAX), Value::U64(u64::MAX)]);
}

#[test]
fn a_job_finds_its_account_its_folders_and_no_variable_of_another_profile() {
    let [passwd, group] = layout::account_files(7, 8);
    assert!(passwd.contains("\njob:x:7:8:") && group.contains("\njob:x:8:"));
    assert_eq!(layout::account_name(3), "stillmade-job-3");
    let trees = [TreeMount::App, TreeMount::Src, TreeMount::Restore, TreeMount::Inputs];
    assert_eq!(trees.map(TreeMount::path), ["/app", "/src", "/restore", "/inputs"]);
    assert_eq!(trees.map(TreeMount::is_cached), [true, true, false, false]);
    let has = |profile, name| layout::environment(profile).iter().any(|it| it.0 == name);
    for (name, owner) in [("SOURCE_DATE_EPOCH", &CMAKE), ("DISPLAY", &INTERACTIVE)] {
        assert!(has(owner, name) && !has(&COMPUTE, name), "{name}");
    }
    assert_eq!(stillmade_policy::display::CHANNEL_BYTES, 128 * KIB);
}

#[test]
fn a_tool_outside_the_contract_is_off_until_it_is_named() {
    let tools = ["org.natron.Natron", "org.mltframework.melt"].map(|id| Tool::named(id).unwrap());
    let allowed = |text| tools.map(|tool| Config::parse(text).unwrap().desktop.allows(tool));
    assert_eq!(allowed("desktop.extensions = ['org.natron.Natron']"), [true, false]);
    assert_eq!(allowed("desktop.extensions = ['org.mltframework.melt']"), [true, true]);
    assert_eq!(
        [tools[1].runtime, tools[1].adapter, tools[1].application],
        ["media", "melt", "MLT"]
    );
    assert_eq!(ValueType::Video.to_string(), "video");
}

#[test]
fn what_systemd_adds_to_a_unit_is_unmounted_innermost_first() {
    let points =
        ["/", "/run", "/proc", "/proc/sys", "/sys/fs/cgroup", "/sys/kernel", "/dev/mqueue"];
    let table = points.map(|point| format!("1 0 0:1 / {point} rw - tmpfs none rw\n")).concat();
    assert_eq!(
        surplus_mounts(&table).unwrap(),
        ["/dev/mqueue", "/sys/kernel", "/proc/sys", "/run"]
    );
}
