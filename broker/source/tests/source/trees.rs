//! The rules for a tree, which both sides apply.

use stillmade_source::Error;

use crate::support::*;

/// Commits `tree`, and seals it from a bundle and from the folder.
fn both_ways(repo: &Repo, tree: &str) -> [Result<Sealed, Error>; 2] {
    repo.commit_tree(tree);
    [seal_bytes(&repo.bundle_of(&repo.all_objects(), ""), None), seal_folder(&repo.path, None)]
}

#[track_caller]
fn refused_both_ways(repo: &Repo, tree: &str, cause: &str, path: Option<&str>) {
    for result in both_ways(repo, tree) {
        refused(result, cause, path);
    }
}

/// A tree of links, each given as `path>target`.
fn links(repo: &Repo, links: &str) -> String {
    repo.git("read-tree --empty");
    for (path, target) in links.split(' ').filter_map(|link| link.split_once('>')) {
        let id = repo.store("blob", target.as_bytes());
        repo.git(&format!("update-index --add --cacheinfo 120000,{id},{path}"));
    }
    repo.git("write-tree")
}

#[test]
fn names_that_escape_or_alias_are_refused() {
    let repo = Repo::empty("");
    let blob = repo.store("blob", b"x");
    let long = [b'n'; 256];
    for name in [&b"."[..], b"..", b"", b".git", b".GiT", b"a/b", b"caf\xe9", &long] {
        let tree = repo.tree(&[("40000", b"d", &repo.tree(&[("100644", name, &blob)]))]);
        let path = format!("d/{}", String::from_utf8_lossy(name));
        refused_both_ways(&repo, &tree, "bad-path", Some(&path));
    }
    let folder = repo.tree(&[("100644", b"config", &blob)]);
    for (mode, id) in [("100644", &blob), ("40000", &folder), ("40000", &repo.tree(&[]))] {
        let tree =
            repo.tree(&[("120000", b"x", &blob), ("100644", b"x.c", &blob), (mode, b"x", id)]);
        refused_both_ways(&repo, &tree, "bad-path", Some("x"));
    }
}

#[test]
fn submodules_and_malformed_entries_are_refused() {
    let repo = Repo::empty("");
    let (blob, garbage) = (repo.store("blob", b"x"), repo.store("tree", b"garbage"));
    for (mode, id, cause) in [
        ("160000", &"1".repeat(40), "submodule"),
        ("10644", &blob, "corrupt-object"),
        ("40000", &blob, "corrupt-object"),
        ("40000", &garbage, "corrupt-object"),
        ("100644", &garbage, "corrupt-object"),
    ] {
        refused_both_ways(&repo, &repo.tree(&[(mode, b"lib", id)]), cause, Some("lib"));
    }
}

#[test]
fn empty_trees_old_modes_and_lfs_pointers_are_accepted() {
    let repo = Repo::empty("");
    let empty = repo.tree(&[]);
    let pointer = repo.store("blob", b"version https://git-lfs.github.com/spec/v1\n");
    for tree in [&empty, &repo.tree(&[("40000", b"d", &empty), ("100664", b"f", &pointer)])] {
        for sealed in both_ways(&repo, tree) {
            assert_eq!(sealed.unwrap(), repo.expected("HEAD"));
        }
    }
}

#[test]
fn links_that_stay_inside_are_kept() {
    let repo = Repo::empty("");
    let tree =
        links(&repo, "a/up>.. deep>x/y/z back>deep/../../.. gone>no//such/ p>q q>p s>a/up/a/up");
    for sealed in both_ways(&repo, &tree) {
        assert_eq!(sealed.unwrap(), repo.expected("HEAD"));
    }
}

#[test]
fn links_that_leave_are_left_out() {
    let repo = Repo::empty("");
    for (kept, left_out) in [
        ("", "l>/etc/passwd"),
        ("", "d/l>../../repo"),
        ("", "l>absent/../.."),
        ("d/up>..", "l>d/up/.."),
        ("here>.", "l>here/here/.."),
        ("near>file", "out>/usr through>out/share hook>.git/hooks/update"),
    ] {
        repo.commit_tree(&links(&repo, kept));
        let (_, expected) = repo.expected("HEAD");
        for sealed in both_ways(&repo, &links(&repo, &format!("{kept} {left_out}"))) {
            assert_eq!(sealed.unwrap().1, expected, "{left_out}");
        }
    }
}

#[test]
fn malformed_links_are_refused() {
    let repo = Repo::empty("");
    let chain: String = (0..41).map(|n| format!("l{n}>l{} ", n + 1)).collect();
    for (tree, path) in [("l>", "l"), ("l>a\0b", "l"), (&chain, "l0")] {
        refused_both_ways(&repo, &links(&repo, tree), "bad-link", Some(path));
    }
    let long = links(&repo, &format!("l>{}", "a".repeat(4096)));
    refused_both_ways(&repo, &long, "too-large", Some("l"));
}

#[test]
fn links_that_multiply_are_refused() {
    let repo = Repo::empty("");
    let doubling: String = (0..30).map(|n| format!("l{n}>l{0}/l{0} ", n + 1)).collect();
    let tree = links(&repo, &format!("{doubling}l30>.{}", "/".repeat(4000)));
    repo.commit_tree(&tree);
    assert!(refused(seal_folder(&repo.path, None), "too-large", None).contains("links"));
}

#[test]
fn a_small_graph_that_expands_hugely_is_refused() {
    let repo = Repo::empty("");
    let leaf = repo.tree(&[("100644", b"f", &repo.store("blob", b"x"))]);
    for mut tree in [repo.tree(&[]), leaf] {
        for _ in 0..10 {
            let names = b"01234567".chunks(1);
            tree = repo.tree(&names.map(|name| ("40000", name, &*tree)).collect::<Vec<_>>());
        }
        refused_both_ways(&repo, &tree, "too-large", None);
    }
}

#[test]
fn one_blob_at_many_paths_is_refused_before_it_is_written() {
    let repo = Repo::empty("");
    let blob = repo.store("blob", &vec![0; 1 << 20]);
    let names: Vec<_> = (0..4097).map(|n| format!("{n:04}")).collect();
    let entries: Vec<_> = names.iter().map(|name| ("100644", name.as_bytes(), &*blob)).collect();
    repo.commit_tree(&repo.tree(&entries));
    refused(seal_bytes(&repo.bundle("- HEAD"), None), "too-large", None);
}

#[test]
fn a_tree_that_is_too_deep_is_refused() {
    let repo = Repo::empty("");
    let path = "d/".repeat(64) + "f";
    repo.write(&path, "x");
    repo.git("add -A");
    refused_both_ways(&repo, &repo.git("write-tree"), "bad-path", Some(&path));
}
