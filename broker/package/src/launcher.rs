//! Starts a program from a package that holds an install tree.

use stillmade_policy::layout::{PATH, TreeMount};

/// Wraps `command` so that the install tree comes first on every search path, and `variables` are
/// set.
pub fn launcher<'a>(
    variables: impl IntoIterator<Item = (&'a String, &'a String)>,
    command: impl IntoIterator<Item = String>,
) -> Vec<String> {
    let app = TreeMount::App.path();
    let start = [
        "env".into(),
        format!("PATH={app}/bin:{PATH}"),
        format!("LD_LIBRARY_PATH={app}/lib"),
        format!("PYTHONPATH={app}:{app}/lib/python3/dist-packages"),
        format!("PERL5LIB={app}/lib/perl5"),
        format!("XDG_DATA_DIRS={app}/share:/usr/local/share:/usr/share"),
    ];
    let variables = variables.into_iter().map(|(name, value)| format!("{name}={value}"));
    start.into_iter().chain(variables).chain(command).collect()
}

/// Returns the program that a command starts, looking past a [`launcher`].
pub fn program_behind(command: &[String]) -> &str {
    let behind = match command {
        [env, rest @ ..] if env == "env" => rest.iter().find(|word| !word.contains('=')),
        _ => None,
    };
    behind.or(command.first()).map_or("", String::as_str)
}
