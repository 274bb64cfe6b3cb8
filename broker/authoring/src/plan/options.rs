//! Reads a plan's build options and edits. The rules of every build system apply, because a plan need
//! not name its system.

use std::collections::BTreeSet;

use stillmade_jobs::sources::build_systems;

use super::types::Variable;
use crate::pattern::pattern;

/// Whether the worker sets this option itself. The option's type, after a colon, is ignored.
pub fn is_reserved(option: &str) -> bool {
    let name = option.split(':').next().unwrap_or(option);
    build_systems().any(|it| it.plan_rules.reserved_options.contains(&name))
}

pub fn without_type(option: &str) -> &str {
    let mut suffixes = build_systems().flat_map(|it| it.plan_rules.type_suffixes);
    suffixes.find_map(|it| option.strip_suffix(it)).unwrap_or(option)
}

pub fn turns_off(Variable { name, value }: &Variable) -> bool {
    let own = build_systems().flat_map(|it| it.plan_rules.off_values).map(|it| format!("|{it}"));
    let off = format!(r"(?i)\A\s*(|0|off|no|n|false|disabled|none{})\s*\z", String::from_iter(own));
    pattern(&off).is_match(value) != is_negative(name) && !is_for_developers(name)
}

pub fn turns_on(Variable { name, value }: &Variable) -> bool {
    let is_on = pattern(r"(?i)\A\s*(1|on|yes|y|true|enabled)\s*\z").is_match(value);
    is_on && !is_negative(name) && !is_for_developers(name)
}

/// Whether setting this option takes something away.
fn is_negative(name: &str) -> bool {
    pattern(r"(?i)(\A|[_-])(disable|without|no|skip|minimal)([_:-]|\z)").is_match(name)
}

/// Whether an option or a dependency concerns only developers, so that no user would miss it.
pub fn is_for_developers(name: &str) -> bool {
    let words = r"g?test(s|ing)?|googletest|catch2|docs?|documentation|doxygen|sphinx|man(pages?)?|examples?|samples?|bench(marks?)?|fuzz\w*|werror|warnings?|pedantic|static|shared|lint|coverage|saniti[sz]\w+|valgrind|ccache|git|lto|ipo|uninstall|appstream|validate|rpath|(use|with)_system|bundled|vendored";
    pattern(&format!(r"(?i)(\A|[^a-z])({words})([^a-z]|\z)")).is_match(name)
}

/// Counts the dependencies and subfolders that some lines of a build file bring in.
pub fn parts_in(lines: &str) -> usize {
    // The rules of two systems can match the same text, which must count only once.
    let (code, mut places) = (pattern("#[^\n]*").replace_all(lines, ""), BTreeSet::new());
    for rule in build_systems().map(|it| pattern(it.plan_rules.brings_in)) {
        let names = rule.captures_iter(&code).filter_map(|it| it.get(1));
        places.extend(names.filter(|it| !is_for_developers(it.as_str())).map(|it| it.start()));
    }
    places.len()
}
