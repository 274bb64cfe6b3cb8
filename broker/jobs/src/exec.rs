//! A one-off program, with the files that it is given and the files that it returns.

use stillmade_lifecycle::{Plan, Provenance, Step, Tree};
use stillmade_policy::{COMPUTE, layout::TreeMount};
use stillmade_protocol::worker::{Error, Exec, Object};
use stillmade_store::Store;

use crate::{checked, files, runtimes};

pub fn plan(store: &Store, Exec { command, files, outputs, runtime }: Exec) -> Result<Plan, Error> {
    let plan = Plan {
        profile: &COMPUTE,
        runtime: runtimes::resolve(runtime.as_deref())?,
        trees: Vec::new(),
        steps: vec![Step { stage: "run", command }],
        outputs: outputs.unwrap_or_default(),
        output_folder: None,
        report: None,
        judge: Box::new(|evidence| evidence.failure.map_or_else(|| Ok(Object::new()), Err)),
        provenance: Provenance::default(),
    };
    let mut plan = checked(plan, "exec.command", "exec.outputs")?;
    if let Some(files) = files.filter(|files| !files.is_empty()) {
        let tree = files::seal(store, "exec.files", files)?;
        plan.trees.push((TreeMount::App, Tree::Stored(tree)));
        plan.provenance.package = Some(tree);
    }
    Ok(plan)
}
