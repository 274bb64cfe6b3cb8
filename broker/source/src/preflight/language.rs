//! What preflight must be told about a build system. The `jobs` crate has the table of build
//! systems, and passes their languages in.

/// How one build system's files are named and written.
pub struct BuildLanguage {
    /// The files that show that a folder is built with this system, best sign first. A leading `*`
    /// stands for any text.
    pub build_files: &'static [&'static str],
    /// Whether a file of this name is another part of the project's build description.
    pub is_included: fn(&str) -> bool,
    /// The texts that open a comment of several lines, at the start of a line.
    pub comment_starts: &'static [&'static str],
    /// The texts that close a comment of several lines.
    pub comment_ends: &'static [&'static str],
    /// The system's own words for preflight's clues, as a clue's name in `rules.rs` and a
    /// regular expression.
    pub clues: &'static [(&'static str, &'static str)],
    /// Regular expressions for lines that ask for Qt, but leave its version open.
    pub any_qt: &'static [&'static str],
}

impl BuildLanguage {
    /// A language with no files and no words of its own, in which `#` starts a comment.
    pub const PLAIN: Self = Self {
        build_files: &[],
        is_included: |_| false,
        comment_starts: &[],
        comment_ends: &[],
        clues: &[],
        any_qt: &[],
    };

    pub fn is_build_file(&self, name: &str) -> bool {
        self.build_files.iter().any(|pattern| matches_name(pattern, name))
    }

    /// Returns each line without its comment, together with its line number, counted from 1.
    pub(super) fn code_lines<'a>(&self, text: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
        let mut is_in_block = false;
        let code = text.trim_start_matches('\u{feff}').lines().map(move |line| {
            let start = line.trim_start();
            if is_in_block || self.comment_starts.iter().any(|it| start.starts_with(it)) {
                is_in_block = !self.comment_ends.iter().any(|it| line.contains(it));
                return "";
            }
            let starts_comment = |at: &usize| *at == 0 || line[..*at].ends_with([' ', '\t', ')']);
            let comment = line.match_indices('#').map(|(at, _)| at).find(starts_comment);
            line[..comment.unwrap_or(line.len())].trim()
        });
        (1..).zip(code)
    }
}

/// Whether a file's name matches one of [`BuildLanguage::build_files`].
pub fn matches_name(pattern: &str, name: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == name, |ending| name.ends_with(ending))
}
