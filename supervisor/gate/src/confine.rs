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
    layout::{self, TreeMount},
    syscalls::{ALLOWED, ALLOWED_IN_PART, IGNORED, REFUSED, Test, Uses},
};

use crate::error::Result;

/// Version 6, from Linux 6.12, is the first that can stop a job from signalling other processes.
const LANDLOCK: ABI = ABI::V6;

pub struct Confinement {
    ruleset: RulesetCreated,
    filters: [BpfProgram; 3],
}

impl Confinement {
    /// Builds the ruleset and the filters early, so that a missing kernel feature is found before
    /// the job is released.
    pub fn prepare() -> Result<Self> {
        let ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(LANDLOCK))
            .and_then(|ruleset| ruleset.scope(Scope::from_all(LANDLOCK)))
            .and_then(Ruleset::create)
            .map_err(|error| format!("Landlock ABI 6 (Linux 6.12) is required: {error}"))?;
        let (refused, ignored) = (errno_filter(REFUSED, libc::EPERM)?, errno_filter(IGNORED, 0)?);
        Ok(Self { ruleset, filters: [refused, ignored, allowed_calls()?] })
    }

    /// Adds the file rules. Landlock binds a rule to an inode, so the mounts must be attached
    /// first.
    pub fn allow_mounts(&mut self) -> Result<()> {
        let mut allow = |path: &Path, access| self.allow(path, access);
        allow("/".as_ref(), AccessFs::ReadDir.into())?;
        for entry in fs::read_dir("/")? {
            let entry = entry?;
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            if !kind.is_symlink() && name != "dev" && name != "sys" {
                allow(&entry.path(), AccessFs::ReadFile | AccessFs::Execute)?;
            }
        }
        // The kernel's configuration decides which of these folders exist.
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
        Ok(())
    }

    pub fn allow_tree(&mut self, tree: TreeMount) -> Result<()> {
        let access = AccessFs::ReadFile | AccessFs::Execute;
        tree.points().into_iter().try_for_each(|point| self.allow(point.as_ref(), access))
    }

    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<()> {
        (&mut self.ruleset).add_rule(PathBeneath::new(PathFd::new(path)?, access))?;
        Ok(())
    }

    /// Applies the seccomp filters, irreversibly, to the calling process and all of its
    /// descendants.
    pub fn filter_calls(&self) -> Result<()> {
        Ok(self.filters.iter().try_for_each(|filter| seccompiler::apply_filter(filter))?)
    }

    /// Applies the Landlock ruleset, irreversibly, to the calling process and all of its
    /// descendants. A forked child shares the ruleset with the gate, so rules added after the fork
    /// apply too.
    pub fn restrict_files(&self) -> Result<()> {
        match self.ruleset.try_clone()?.restrict_self()?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            _ => Err("Landlock is not fully enforced".into()),
        }
    }
}

fn allowed_calls() -> Result<BpfProgram> {
    let mut calls = rules_of(ALLOWED_IN_PART)?;
    calls.extend(ALLOWED.concat().into_iter().map(|call| (call, Vec::new())));
    compile(calls, SeccompAction::Allow, SeccompAction::Errno(libc::ENOSYS as u32))
}

/// Builds a filter that answers the listed uses with `errno` instead of running them.
fn errno_filter(uses: Uses, errno: i32) -> Result<BpfProgram> {
    compile(rules_of(uses)?, SeccompAction::Errno(errno as u32), SeccompAction::Allow)
}

fn rules_of(uses: Uses) -> Result<BTreeMap<i64, Vec<SeccompRule>>> {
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
    Ok(rules)
}

fn compile(
    rules: BTreeMap<i64, Vec<SeccompRule>>,
    matched: SeccompAction,
    otherwise: SeccompAction,
) -> Result<BpfProgram> {
    Ok(SeccompFilter::new(rules, otherwise, matched, env::consts::ARCH.try_into()?)?.try_into()?)
}
