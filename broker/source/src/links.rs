//! Follows links as the kernel would: to show that none leaves its tree, and to find where one leads.

use std::collections::BTreeMap;

use stillmade_protocol::{RelativePath, tree::Kind};

use crate::{
    Files,
    error::{Error, Text},
    limits::{Budget, MAX_LINK_DEPTH, MAX_LINK_WORK_BYTES},
};

/// Each link's target, by its path.
type Targets<'a> = BTreeMap<&'a [u8], Vec<u8>>;

enum Stop {
    /// The links form a circle, which leads nowhere and so not outside.
    Circle,
    Refused(&'static str),
    OverBudget(Error),
}

/// Those of a sealed tree.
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

    /// Where an entry's path leads, if that is anywhere within the tree.
    pub fn resolve(&mut self, path: &RelativePath) -> Result<Option<String>, Error> {
        let mut place = Vec::from(path.as_str());
        match follow(&self.targets, &mut place, &mut Vec::new(), &mut self.work) {
            Ok(()) => Ok(String::from_utf8(place).ok()),
            Err(Stop::Circle | Stop::Refused(_)) => Ok(None),
            Err(Stop::OverBudget(error)) => Err(error),
        }
    }
}

fn budget() -> Budget {
    Budget::new(MAX_LINK_WORK_BYTES, "bytes of paths reached through links")
}

pub fn check(targets: &Targets) -> Result<(), Error> {
    let mut work = budget();
    for (path, target) in targets {
        match follow(targets, &mut path.to_vec(), &mut Vec::new(), &mut work) {
            Ok(()) | Err(Stop::Circle) => {}
            Err(Stop::OverBudget(error)) => return Err(error),
            Err(Stop::Refused(fault)) => {
                let (path, target) = (Text::new(path), Text::new(target));
                return Err(Error::BadLink { path, target, fault });
            }
        }
    }
    Ok(())
}

/// If `place` is a link, moves it to where that leads. `open` holds the links being followed.
/// A name that does not exist counts as a folder, since a build could create it.
fn follow<'a>(
    targets: &Targets<'a>,
    place: &mut Vec<u8>,
    open: &mut Vec<&'a [u8]>,
    work: &mut Budget,
) -> Result<(), Stop> {
    const LEAVES: Stop = Stop::Refused("leaves the tree");
    work.spend(place.len() as u64).map_err(Stop::OverBudget)?;
    let Some((&link, target)) = targets.get_key_value(&place[..]) else { return Ok(()) };
    work.spend(target.len() as u64).map_err(Stop::OverBudget)?;
    if open.contains(&link) {
        return Err(Stop::Circle);
    } else if open.len() == MAX_LINK_DEPTH {
        return Err(Stop::Refused("passes through too many links"));
    } else if target.is_empty() || target.contains(&0) {
        return Err(Stop::Refused("has no valid target"));
    } else if target.starts_with(b"/") {
        return Err(LEAVES);
    }
    open.push(link);
    go_up(place);
    for name in target.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." if place.is_empty() => return Err(LEAVES),
            b".." => go_up(place),
            _ if name.eq_ignore_ascii_case(b".git") => return Err(Stop::Refused("enters .git")),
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
