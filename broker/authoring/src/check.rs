//! Holds a plan to all that can be known before anything runs. A model's and a person's get the same checks.

use serde_json::json;
use stillmade_package::Manifest;
use stillmade_protocol::{json::Error as Fault, worker::Error};
use stillmade_source::{Files, edits};

use crate::{
    candidate::Record,
    conversation::reading::{Reader, places_of, text_of},
    pattern::pattern,
    plan::{Citation, Kind, Plan, promises, rules},
    review::baseline,
    setup::{self, Offer},
};

/// Returns its faults. `reader` is on a copy of the record's reading, and may add to that.
pub fn check(
    record: &mut Record,
    reader: &mut Reader,
    offers: &[Offer],
) -> Result<Vec<Fault>, Error> {
    let plan = match Plan::read(record.plan.get_or_insert_default()) {
        Ok(plan) => plan,
        Err(faults) => return Ok(faults),
    };
    let mut faults = rules::check(&plan);
    if faults.is_empty() {
        faults.extend(check_package(&plan, record).err());
    }
    for (at, citation) in plan.all_citations() {
        let checked = cite(reader, citation, record.is_persons_plan)?;
        faults.extend(checked.err().map(|(key, reason)| Fault::new(format!("{at}.{key}"), reason)));
    }
    faults.extend(check_edits(&plan, reader, record.is_persons_plan)?);

    match offers.iter().find(|it| it.name == *setup::runtime_name(&plan, &record.provisions)) {
        None => faults.push(Fault::new(
            "runtime",
            format!(
                "this worker knows only {}",
                json!(Vec::from_iter(offers.iter().map(|it| &it.name)))
            ),
        )),
        Some(offer)
            if plan.kind == Kind::Interactive
                && offer.has_display == Some(false)
                && record.provisions.runtime.is_none() =>
        {
            faults.push(Fault::new(
                "runtime",
                "it has no display; name one whose hasDisplay is true",
            ));
        }
        Some(_) => {}
    }
    if let Some(Ok(before)) = record
        .promised
        .clone()
        .filter(|_| !record.is_persons_plan)
        .map(|mut it| Plan::read(&mut it))
    {
        faults.extend(promises::check(&before, &plan, |name| is_option(reader.files, name)));
    }
    Ok(faults)
}

/// Whether a build file has the name as a word. If one cannot be read, it may.
fn is_option(files: &Files, name: &str) -> bool {
    let declaring = pattern(r"(CMakeLists\.txt|\.cmake|meson_options\.txt|meson\.options)\z");
    let word = pattern(&format!(r"(\A|[^\w-]){}([^\w-]|\z)", regex_lite::escape(name)));
    let paths = files.inventory.entries().iter().map(|it| &it.path);
    paths.filter(|it| declaring.is_match(it.as_str())).any(|path| {
        text_of(files, path).map_or(true, |it| it.is_ok_and(|text| word.is_match(&text)))
    })
}

/// A person has the whole source before them, so theirs only has to be there.
pub fn cite(
    reader: &mut Reader,
    citation: &Citation,
    is_persons: bool,
) -> Result<Result<(), (&'static str, String)>, Error> {
    if !is_persons {
        return reader.check_citation(citation);
    }
    let text = text_of(reader.files, &citation.path)?.map_err(|reason| ("path", reason));
    Ok(text.and_then(|text| {
        places_of(&text, &citation.quote).map(drop).map_err(|reason| ("quote", reason))
    }))
}

fn check_package(plan: &Plan, record: &Record) -> Result<(), Fault> {
    let text = json!(plan.manifest(&plan.runtime, None, &Default::default())).to_string();
    let manifest = Manifest::parse(text.as_bytes())
        .map_err(|it| Fault::new("", format!("its package is refused: {it}")))?;
    let Some(baseline) = &record.provisions.baseline else { return Ok(()) };
    baseline::trials(&manifest, baseline).map(drop).map_err(|it| {
        Fault::new(
            "operations",
            format!("they and the baseline do not fit: {}", it.within("baseline")),
        )
    })
}

fn check_edits(plan: &Plan, reader: &mut Reader, is_persons: bool) -> Result<Vec<Fault>, Error> {
    let (all, mut faults) = (&plan.build.edits, Vec::new());
    let by_file = match edits::by_file(all) {
        _ if all.is_empty() => return Ok(faults),
        Ok(by_file) => by_file,
        Err(fault) => return Ok(vec![fault.within("build")]),
    };
    for (index, edit) in all.iter().enumerate() {
        let (at, citation) = (
            format!("build.edits[{index}]"),
            Citation { path: edit.path.clone(), quote: edit.find.clone() },
        );
        let is_last_of_file = all[index + 1..].iter().all(|it| it.path != edit.path);
        // Each alone, and then with the others of its file, which it may overlap.
        let applied =
            edits::apply(reader.files, &edit.path, &[edit]).and_then(|_| match is_last_of_file {
                true => edits::apply(reader.files, &edit.path, &by_file[&edit.path]).map(drop),
                false => Ok(()),
            });
        match (if is_persons { Ok(()) } else { cite(reader, &citation, false)? }, applied) {
            (Err((key, reason)), _) => {
                faults.push(Fault::new(format!("{at}.{}", key.replace("quote", "find")), reason))
            }
            (_, Err(error)) if error.is_worker_fault() => return Err(error.into()),
            (_, Err(error)) => faults.push(Fault::new(at, error)),
            _ => {}
        }
    }
    Ok(faults)
}
