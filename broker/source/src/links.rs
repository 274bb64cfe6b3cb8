//! Follows symbolic links as the kernel would, to find where each leads and which leave the tree.

use std::collections::BTreeMap;

use stillmade_protocol::{RelativePath, tree::Kind};

use crate::{
    error::{Error, UntrustedText},
    files::Files,
    limits::{Budget, MAX_LINK_DEPTH, MAX_LINK_WORK_BYTES},
};

/// Each link's target, by its path.
type Targets<'a> = BTreeMap<&'a [u8], Vec<u8>>;

/// Why a link leads to no place in the tree.
enum Unresolved {
    /// The links form a loop. A loop leads nowhere, so it cannot lead outside the tree.
    Loop,
    /// The link leaves the tree, or enters `.git`.
    Outside,
    Refused(&'static str),
    OverBudget(Error),
}

/// The symbolic links of a sealed tree.
pub struct Links<'a> {
    targets: Targets<'a>,
    work: Budget,
}

impl<'a> Links<'a> {
    pub fn of(files: &'a Files) -> Result<Self, Error> {
        let links = files.inventory.entries().iter().filter(|it| it.kind == Kind::Link);
        let targets = links.map(|link| Ok((link.path.as_str().as_bytes(), files.read(link)?)));
        Ok(Self { targets: targets.collect::<Result<_, Error>>()?, work: budget() })
    }

    /// Returns the path that an entry leads to, or `None` if the entry leads to no place in the
    /// tree.
    pub fn resolve(&mut self, path: &RelativePath) -> Result<Option<String>, Error> {
        let mut place = Vec::from(path.as_str());
        match follow(&self.targets, &mut place, &mut Vec::new(), &mut self.work) {
            Ok(()) => Ok(String::from_utf8(place).ok()),
            Err(Unresolved::Loop | Unresolved::Outside | Unresolved::Refused(_)) => Ok(None),
            Err(Unresolved::OverBudget(error)) => Err(error),
        }
    }
}

fn budget() -> Budget {
    Budget::new(MAX_LINK_WORK_BYTES, "bytes of paths reached through links")
}

/// Returns the links that lead out of the tree or into `.git`, each with its target. A link that
/// leads through such a link is among them, so removing them all changes where no other link leads.
pub fn find_outside<'a>(targets: &'a Targets) -> Result<BTreeMap<&'a [u8], &'a [u8]>, Error> {
    let (mut outside, mut work) = (BTreeMap::new(), budget());
    for (&path, target) in targets {
        match follow(targets, &mut path.to_vec(), &mut Vec::new(), &mut work) {
            Ok(()) | Err(Unresolved::Loop) => {}
            Err(Unresolved::Outside) => drop(outside.insert(path, &target[..])),
            Err(Unresolved::OverBudget(error)) => return Err(error),
            Err(Unresolved::Refused(fault)) => return Err(bad_link(path, target, fault)),
        }
    }
    Ok(outside)
}

pub fn bad_link(path: &[u8], target: &[u8], fault: &'static str) -> Error {
    Error::BadLink { path: UntrustedText::new(path), target: UntrustedText::new(target), fault }
}

/// If `place` is a link, replaces `place` with the path that the link leads to. `open` holds the
/// links being followed. A name that does not exist counts as a folder, because a build could
/// create that folder.
fn follow<'a>(
    targets: &Targets<'a>,
    place: &mut Vec<u8>,
    open: &mut Vec<&'a [u8]>,
    work: &mut Budget,
) -> Result<(), Unresolved> {
    work.spend(place.len() as u64).map_err(Unresolved::OverBudget)?;
    let Some((&link, target)) = targets.get_key_value(&place[..]) else { return Ok(()) };
    work.spend(target.len() as u64).map_err(Unresolved::OverBudget)?;
    if open.contains(&link) {
        return Err(Unresolved::Loop);
    } else if open.len() == MAX_LINK_DEPTH {
        return Err(Unresolved::Refused("passes through too many links"));
    } else if target.is_empty() || target.contains(&0) {
        return Err(Unresolved::Refused("has no valid target"));
    } else if target.starts_with(b"/") {
        return Err(Unresolved::Outside);
    }
    open.push(link);
    go_up(place);
    for name in target.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." if place.is_empty() => return Err(Unresolved::Outside),
            b".." => go_up(place),
            _ if name.eq_ignore_ascii_case(b".git") => return Err(Unresolved::Outside),
            _ => {
                place.extend((!place.is_empty()).then_some(b'/'));
                place.extend(name);
                follow(targets, place, open, work)?;
            }
        }
    }
    open.pop();
    Ok(())
}

fn go_up(place: &mut Vec<u8>) {
    place.truncate(place.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
}
