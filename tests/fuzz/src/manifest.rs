//! A package's manifest, and a desktop package.

use serde_json::{Value, json};
use stillmade_package::{Manifest, desktop::DesktopPackage};
use stillmade_protocol::json;

use crate::{assert_stays_below, to_bytes};

macro_rules! example {
    ($path:literal) => {{
        let text = include_str!(concat!("../../../packaging/examples/", $path));
        serde_json::from_str::<Value>(text).expect("an example is JSON")
    }};
}

pub fn seeds() -> Vec<Vec<u8>> {
    let desktop = json!({
        "manifest": example!("melt-render/manifest.json"),
        "desktop": example!("melt-render/src/desktop.json"),
        "tests": example!("melt-render/src/tests.json"),
    });
    let native = [
        example!("inih/summarize/stillmade.json"),
        example!("palette/stillmade.json"),
        example!("mypaint/stillmade.json"),
        example!("veusz/stillmade.json"),
    ];
    native.into_iter().chain([desktop]).map(to_bytes).collect()
}

pub fn check(input: &[u8]) -> bool {
    let parsed = Manifest::parse(input);
    let mut from_windows = "\u{feff}".as_bytes().to_vec();
    from_windows.extend(input.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]));
    assert_eq!(Manifest::parse(&from_windows).is_ok(), parsed.is_ok());
    let Ok(manifest) = parsed else {
        return json::parse(input).is_ok_and(|package| DesktopPackage::parse(&package).is_ok());
    };

    let sealed = json::parse(input).and_then(Manifest::of_sealed);
    assert_eq!(
        format!("{:?}", sealed.expect("what was sealed opens again")),
        format!("{manifest:?}")
    );
    manifest.files.iter().for_each(|path| assert_stays_below(path.as_str()));
    for (name, operation) in manifest.operations() {
        assert!(manifest.operation(Some(name)).is_ok());
        assert!(operation.export_contract(name, manifest.state.as_ref()).is_object());
        operation.files.iter().for_each(|file| assert_stays_below(file.path.as_str()));
    }
    manifest.session_contract(true).is_object()
}
