//! The table of reviewed desktop tools. A package can choose a tool, but cannot change the runtime,
//! adapter or action that the table gives for the tool.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Text,
    Integer,
    Video,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Tool {
    pub id: &'static str,
    pub adapter_version: u32,
    pub action: &'static str,
    pub arguments: &'static [(&'static str, ValueType)],
    pub results: &'static [(&'static str, ValueType)],
    pub runtime: &'static str,
    /// The module in `broker/tools/desktop` that drives the tool.
    pub adapter: &'static str,
    /// The package name under which a placement's state counts as a document of this tool.
    pub application: &'static str,
    /// An extension is a tool outside StillMade's contract. It is off until `worker.toml` names it.
    pub is_extension: bool,
}

const NATRON: Tool = Tool {
    id: "org.natron.Natron",
    adapter_version: 1,
    action: "project.render",
    arguments: &[
        ("projectId", ValueType::Text),
        ("input", ValueType::Video),
        ("reader", ValueType::Text),
        ("writer", ValueType::Text),
        ("firstFrame", ValueType::Integer),
        ("lastFrame", ValueType::Integer),
    ],
    results: &[("asset", ValueType::Video)],
    runtime: "natron",
    adapter: "natron",
    application: "Natron",
    is_extension: false,
};

const MELT: Tool = Tool {
    id: "org.mltframework.melt",
    runtime: "media",
    adapter: "melt",
    application: "MLT",
    is_extension: true,
    ..NATRON
};

pub static TOOLS: &[Tool] = &[NATRON, MELT];

impl Tool {
    /// Finds a tool by its ID. The error lists the IDs that exist.
    pub fn named(id: &str) -> Result<&'static Self, String> {
        TOOLS.iter().find(|tool| tool.id == id).ok_or_else(|| {
            let ids: Vec<_> = TOOLS.iter().map(|tool| tool.id).collect();
            format!("{id:?} is not a reviewed tool; those are {ids:?}")
        })
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Integer => "integer",
            Self::Video => "video",
        })
    }
}
