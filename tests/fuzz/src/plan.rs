//! A model's reply, and the plan in it.

use serde_json::{Value, json};
use stillmade_authoring::{
    ModelReply,
    plan::{Plan, promises, rules},
};
use stillmade_package::Manifest;

use crate::{assert_stays_below, to_bytes};

pub fn seeds() -> Vec<Vec<u8>> {
    macro_rules! example {
        ($name:literal, $adapter:literal) => {{
            let plan = include_str!(concat!("../../../packaging/examples/plans/", $name, "/plan.json"));
            let text = include_str!(concat!("../../../packaging/examples/plans/", $name, "/files/", $adapter));
            let mut plan: Value = serde_json::from_str(plan).expect("an example is JSON");
            plan["files"] = json!([{"path": $adapter, "text": text}]);
            json!({"plan": plan})
        }};
    }
    [
        example!("cjson", "cjson_adapter.py"),
        example!("drawing", "drawing_adapter.py"),
        json!({"inspect": [{"path": "a/b.c", "firstLine": 1, "lastLine": null}]}),
        json!({"findPaths": {"contains": "é", "under": "a"}}),
    ]
    .map(|reply| to_bytes(json!({"reply": reply})))
    .into()
}

pub fn check(input: &[u8]) -> bool {
    let mut given = match ModelReply::parse(&String::from_utf8_lossy(input)) {
        Ok(ModelReply::Plan(given)) => given,
        Ok(ModelReply::Inspect(requests)) => {
            requests.0.iter().for_each(|it| assert_stays_below(it.path.as_str()));
            return true;
        }
        Ok(ModelReply::FindPaths(_) | ModelReply::FindText(_)) => return true,
        Err(faults) => {
            assert!(!faults.is_empty(), "a refusal names a fault");
            return false;
        }
    };
    let Ok(plan) = Plan::read(&mut given) else { return false };
    let stored = given.clone();
    assert!(Plan::read(&mut given).is_ok() && given == stored, "a stored plan reads the same");
    if !rules::check(&plan).is_empty() {
        return false;
    }
    assert!(promises::check(&plan, &plan, |_| true).is_empty(), "a plan keeps its own promises");
    plan.files.iter().for_each(|file| assert_stays_below(file.path.as_str()));
    let manifest = plan.manifest(&plan.runtime, None, &Default::default(), &[]);
    Manifest::parse(&to_bytes(manifest.into())).is_ok()
}
