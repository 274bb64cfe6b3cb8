//! Turns the policy's tables into a Landlock ruleset and seccomp filters.

use std::{collections::BTreeMap, env, fs, path::Path};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use stillmade_policy::{
    layout,
    syscalls::{ALLOWED, IGNORED, REFUSED, Test, Uses},
};

use crate::Result;

/// Linux 6.12's, the first that scopes signals.
const LANDLOCK: ABI = ABI::V6;

pub struct Confinement {
    ruleset: RulesetCreated,
    filters: [BpfProgram; 3],
}

impl Confinement {
    /// Does all that needs no mount, so that a kernel without a feature is found before release.
    pub fn prepare() -> Result<Self> {
        let ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(LANDLOCK))
            .and_then(|ruleset| ruleset.scope(Scope::from_all(LANDLOCK)))
            .and_then(Ruleset::create)
            .map_err(|error| format!("Landlock ABI 6 (Linux 6.12) is required: {error}"))?;
        let (refused, ignored) = (answer(REFUSED, libc::EPERM)?, answer(IGNORED, 0)?);
        Ok(Self { ruleset, filters: [refused, ignored, allowed_calls()?] })
    }

    /// Rules bind to inodes, so they can be added only once the mounts are attached.
    pub fn admit_mounts(mut self) -> Result<Self> {
        let mut allow = |path: &Path, access: BitFlags<AccessFs>| -> Result<()> {
            (&mut self.ruleset).add_rule(PathBeneath::new(PathFd::new(path)?, access))?;
            Ok(())
        };
        allow("/".as_ref(), AccessFs::ReadDir.into())?;
        for entry in fs::read_dir("/")? {
            let entry = entry?;
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            if !kind.is_symlink() && name != "dev" && name != "sys" {
                allow(&entry.path(), AccessFs::ReadFile | AccessFs::Execute)?;
            }
        }
        // Which of these exist depends on how the kernel was configured.
        for path in layout::READABLE_SYSFS.iter().map(Path::new).filter(|path| path.exists()) {
            allow(path, AccessFs::ReadFile.into())?;
        }
        for path in layout::DEVICES {
            allow(path.as_ref(), AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev)?;
        }
        let devices = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev;
        for path in layout::SCRATCH {
            allow(path.as_ref(), AccessFs::from_all(LANDLOCK) & !devices)?;
        }
        Ok(self)
    }

    pub fn duplicate(&self) -> Result<Self> {
        Ok(Self { ruleset: self.ruleset.try_clone()?, filters: self.filters.clone() })
    }

    /// Confines the calling process, and all that it starts, for good.
    pub fn enter(&self) -> Result<()> {
        // A process that is not dumpable does not own its files in `/proc`.
        nix::sys::prctl::set_dumpable(true)?;
        // Under memory pressure the kernel should take the job, not its gate. Landlock then
        // closes `/proc` to writing, so the job cannot undo this.
        fs::write("/proc/self/oom_score_adj", "1000")?;
        if self.ruleset.try_clone()?.restrict_self()?.ruleset != RulesetStatus::FullyEnforced {
            return Err("Landlock is not fully enforced".into());
        }
        for filter in &self.filters {
            seccompiler::apply_filter(filter)?;
        }
        Ok(())
    }
}

fn allowed_calls() -> Result<BpfProgram> {
    let calls = ALLOWED.concat().into_iter().map(|call| (call, Vec::new())).collect();
    compile(calls, SeccompAction::Allow, SeccompAction::Errno(libc::ENOSYS as u32))
}

fn answer(uses: Uses, errno: i32) -> Result<BpfProgram> {
    let condition = |test: &Test| {
        use {SeccompCmpArgLen::*, SeccompCmpOp::*};
        let (index, width, operator, value) = match *test {
            Test::Is(index, value) => (index, Dword, Eq, value),
            Test::IsNot(index, value) => (index, Dword, Ne, value),
            Test::HasFlag(index, flag) => (index, Dword, MaskedEq(flag as u64), flag),
            Test::IsNotNull(index) => (index, Qword, Ne, 0),
        };
        SeccompCondition::new(index, width, operator, value as u64)
    };
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for (call, tests) in uses {
        let conditions = tests.iter().map(condition).collect::<std::result::Result<_, _>>()?;
        rules.entry(*call).or_default().push(SeccompRule::new(conditions)?);
    }
    compile(rules, SeccompAction::Errno(errno as u32), SeccompAction::Allow)
}

fn compile(
    rules: BTreeMap<i64, Vec<SeccompRule>>,
    matched: SeccompAction,
    otherwise: SeccompAction,
) -> Result<BpfProgram> {
    Ok(SeccompFilter::new(rules, otherwise, matched, env::consts::ARCH.try_into()?)?.try_into()?)
}
