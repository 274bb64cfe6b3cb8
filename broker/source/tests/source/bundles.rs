use std::{collections::HashMap, fs::File, path::Path};

use stillmade_source::limits;

use crate::support::*;

#[test]
fn every_version_and_hash_seals_what_git_lists() {
    for (init, version) in [("", 2), ("", 3), ("--object-format=sha256", 3)] {
        let repo = Repo::sample(init);
        let bundle = repo.bundle(&format!("--version={version} - --all"));
        assert_eq!(seal_bytes(&bundle, None).unwrap(), repo.expected("HEAD"));
        assert_eq!(seal_bytes(&bundle, Some("v1")).unwrap(), repo.expected("v1"));
        let old = repo.id("HEAD~1");
        assert_eq!(seal_bytes(&bundle, Some(&old[..7])).unwrap(), repo.expected(&old));
    }
}

#[test]
fn deltas_name_their_base_by_offset_or_by_id() {
    let repo = Repo::sample("");
    let ids = repo.git("rev-list --objects HEAD") + "\n";
    let [by_id, by_offset, whole] =
        ["", "--delta-base-offset", "--window=0"].map(|options| repo.bundle_of(&ids, options));
    assert!(by_offset.len() < by_id.len() && by_id.len() < whole.len());
    for revision in ["HEAD", "HEAD~1", "HEAD~2"].map(|revision| repo.id(revision)) {
        let expected = repo.expected(&revision);
        assert_eq!(seal_bytes(&by_id, Some(&revision)).unwrap(), expected);
        assert_eq!(seal_bytes(&by_offset, Some(&revision)).unwrap(), expected);
    }
}

#[test]
fn large_deltas_go_through_the_scratch_folder() {
    let repo = Repo::empty("");
    let mut next = random(1);
    let content = (0..70_001).map(|_| next() as u8).collect::<Vec<_>>().repeat(130);
    repo.write("one", &content);
    repo.write("two", [b"start", &content[9..], b"end"].concat());
    repo.commit();
    let bundle = repo.bundle("- HEAD");
    assert!(seal_bytes(&bundle, None).unwrap() == repo.expected("HEAD"));
    let error = seal(file_with(&bundle).path(), None, &repo.path.join("absent"), Vec::new());
    assert!(error.is_err_and(|e| e.is_worker_fault() && e.to_string().contains("scratch")));
}

#[test]
fn revisions_are_ids_branches_and_tags() {
    let repo = Repo::sample("");
    let (head, old) = (repo.id("HEAD"), repo.id("HEAD~1"));
    repo.git("branch topic/x HEAD~1");
    repo.git("tag -a nested -m nested v1");
    repo.git("tag tree HEAD^{tree}");
    repo.git("tag topic/x HEAD");
    repo.git(&format!("update-ref refs/heads/{old} {head}"));
    let bundle = repo.bundle("- --all");
    let from_bundle = |revision: &str| seal_bytes(&bundle, Some(revision));
    let from_folder = |revision: &str| seal_folder(&repo.path, Some(revision));
    for open in [&from_bundle as &dyn Fn(&str) -> _, &from_folder] {
        for (revision, id) in [
            ("main", &head),
            ("refs/tags/topic/x", &head),
            ("heads/topic/x", &old),
            (&old, &old),
            (&old[..9].to_uppercase(), &old),
            ("nested", &repo.id("HEAD~2")),
            (&repo.id("v1"), &repo.id("HEAD~2")),
        ] {
            assert_eq!(&open(revision).unwrap().0.id, id, "{revision}");
        }
        assert!(refused(open("topic/x"), "ambiguous-revision", None).contains("refs/tags/topic/x"));
        refused(open("tree"), "not-a-commit", None);
        for unknown in ["", "nope", "../config", "éééé", &"0".repeat(40), &(head.clone() + "00")]
        {
            assert!(refused(open(unknown), "unknown-revision", None).contains("refs/heads/main"));
        }
        assert!(refused(open(&"x".repeat(100_000)), "unknown-revision", None).len() < 1000);
    }
}

#[test]
fn an_abbreviation_of_two_commits_is_refused() {
    let repo = Repo::sample("");
    let (tree, mut seen) = (repo.id("HEAD^{tree}"), HashMap::new());
    let (prefix, pair) = (0..)
        .find_map(|n| {
            let text = format!("tree {tree}\nauthor t <t> 1 +0000\ncommitter t <t> 1 +0000\n\n{n}");
            let (hash, kind) = (gix_hash::Kind::Sha1, gix_object::Kind::Commit);
            let id = gix_object::compute_hash(hash, kind, text.as_bytes()).unwrap().to_string();
            let other = seen.insert(id[..4].to_owned(), text.clone())?;
            Some((id[..4].to_owned(), [text, other]))
        })
        .unwrap();
    let ids = pair.map(|text| repo.store("commit", text.as_bytes()));
    let bundle = repo.bundle_of(&repo.all_objects(), "");
    for result in [seal_bytes(&bundle, Some(&prefix)), seal_folder(&repo.path, Some(&prefix))] {
        let message = refused(result, "ambiguous-revision", None);
        assert!(ids.iter().all(|id| message.contains(id)), "{message}");
    }
}

#[test]
fn without_head_only_a_single_ref_is_chosen() {
    let repo = Repo::sample("");
    assert_eq!(seal_bytes(&repo.bundle("- v1"), None).unwrap(), repo.expected("v1"));
    let message = refused(seal_bytes(&repo.bundle("- main v1"), None), "revision-needed", None);
    assert!(message.contains(r#"["refs/heads/main", "refs/tags/v1"]"#), "{message}");
}

#[test]
fn a_partial_bundle_must_hold_all_that_is_needed() {
    let repo = Repo::empty("");
    for content in ["first", "second"] {
        repo.write("file", content);
        repo.commit();
    }
    for options in ["- HEAD~1..HEAD", "- --filter=blob:limit=1k HEAD"] {
        assert_eq!(seal_bytes(&repo.bundle(options), None).unwrap(), repo.expected("HEAD"));
    }
    repo.write("new", "third");
    repo.commit();
    for options in ["- HEAD~1..HEAD", "- --filter=blob:none HEAD"] {
        let result = seal_bytes(&repo.bundle(options), None);
        assert!(refused(result, "incomplete-bundle", Some("file")).contains("git bundle create"));
    }
}

#[test]
fn other_files_are_not_bundles() {
    for bytes in
        ["", "PK\x03\x04", "# v4 git bundle\n\n", "# v2 git bundle\n", "# v2 git bundle\nx\n"]
    {
        refused(seal_bytes(bytes.as_bytes(), None), "not-a-bundle", None);
    }
    let result = seal_bytes(b"# v3 git bundle\n@object-format=md5\n\n", None);
    assert!(refused(result, "unsupported-format", None).contains("md5"));
}

#[test]
fn a_bundle_and_its_header_have_limits() {
    let file = file_with(b"");
    file.as_file().set_len(limits::MAX_BUNDLE_BYTES + 1).unwrap();
    refused(seal(file.path(), None, Path::new(""), Vec::new()), "too-large", None);
    let header = "# v2 git bundle\n".to_owned() + &"a".repeat(limits::MAX_HEADER_BYTES as usize);
    refused(seal_bytes(header.as_bytes(), None), "too-large", None);
}

#[test]
fn failures_of_our_own_files_are_the_workers_fault() {
    let repo = Repo::sample("");
    let bundle = file_with(&repo.bundle("- HEAD"));
    let full = File::create("/dev/full").unwrap();
    assert!(seal(bundle.path(), None, &repo.path, full).unwrap_err().is_worker_fault());
    // A folder can be opened, and then every read of it fails.
    let unreadable = seal(&repo.path, None, &repo.path, Vec::new());
    assert!(unreadable.unwrap_err().is_worker_fault());
}
