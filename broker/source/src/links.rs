//! Follows each link as the kernel would, to show that none leaves the tree.

use std::collections::BTreeMap;

use crate::{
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

pub fn check(targets: &Targets) -> Result<(), Error> {
    let mut work = Budget::new(MAX_LINK_WORK_BYTES, "bytes of paths reached through links");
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
