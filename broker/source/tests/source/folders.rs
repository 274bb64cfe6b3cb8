use std::fs;

use crate::support::*;

#[test]
fn every_layout_seals_what_git_lists() {
    for init in ["", "--object-format=sha256"] {
        let repo = Repo::sample(init);
        let (head, tagged) = (repo.expected("HEAD"), repo.expected("v1"));
        repo.write("a.c", "uncommitted");
        assert_eq!(seal_folder(&repo.path, None).unwrap(), head);
        assert_eq!(seal_folder(&repo.path, Some(&tagged.0.id[..7])).unwrap(), tagged);
        repo.git("gc");
        assert_eq!(seal_folder(&repo.path, Some(&tagged.0.id[..7])).unwrap(), tagged);
        assert_eq!(seal_folder(&repo.path, Some("v1")).unwrap(), tagged);
        for (command, expected) in [
            ("clone --bare . ../bare", &head),
            ("clone --shared . ../alternates", &head),
            ("clone --no-local --depth=1 . ../shallow", &head),
            ("clone --separate-git-dir=../store . ../separate", &head),
            ("clone --branch=v1 . ../detached", &tagged),
            ("worktree add -b linked ../linked", &head),
        ] {
            repo.git(command);
            let folder = repo.path.join(command.rsplit(' ').next().unwrap());
            assert_eq!(&seal_folder(&folder, None).unwrap(), expected, "{command}");
        }
        repo.git("-C ../linked reset --hard v1");
        let linked = repo.temporary.path().join("linked");
        assert_eq!(seal_folder(&linked, None).unwrap(), tagged);
        assert_eq!(seal_folder(&linked, Some("main")).unwrap(), head);
    }
}

#[test]
fn git_reads_the_bundle_and_finds_one_commit_in_it() {
    let repo = Repo::sample("");
    let other = Repo::empty("");
    other.write("bundle", bundle_bytes(&repo.path, None).unwrap().1);
    assert_eq!(other.git("bundle unbundle bundle"), repo.id("HEAD") + " HEAD");
    let needed = repo.git("rev-list --objects --no-object-names -1 HEAD");
    let mut needed: Vec<_> = needed.lines().collect();
    needed.sort_unstable();
    assert_eq!(other.all_objects().lines().collect::<Vec<_>>(), needed);
}

#[test]
fn replacements_and_configuration_change_nothing() {
    let repo = Repo::sample("");
    let expected = repo.expected("HEAD");
    repo.git("replace HEAD HEAD~1");
    repo.git(&format!("replace HEAD:a.c {}", repo.store("blob", b"replaced")));
    repo.write(".git/info/attributes", "* filter=fail text eol=lf");
    repo.write(".git/config", "[core]\nworktree=/absent\n[filter \"fail\"]\nsmudge=false\n[broken");
    assert_eq!(seal_folder(&repo.path, None).unwrap(), expected);
}

#[test]
fn a_folder_must_be_the_top_of_a_repository_with_commits() {
    let repo = Repo::empty("");
    refused(seal_folder(&repo.path, None), "no-commits", None);
    refused(seal_folder(&repo.path.join("absent"), None), "not-a-repository", None);
    refused(seal_folder(repo.temporary.path(), None), "not-a-repository", None);
    repo.write("build/cmake/file", "x");
    repo.commit();
    let message =
        refused(seal_folder(&repo.path.join("build/cmake"), None), "not-a-repository", None);
    assert!(message.contains(r#"--subdir "build/cmake""#), "{message}");
    repo.git("switch --orphan unborn");
    assert!(refused(seal_folder(&repo.path, None), "revision-needed", None).contains("main"));
    repo.write(".git/refs/heads/unborn", "ref: refs/heads/unborn\n");
    refused(seal_folder(&repo.path, None), "unreadable-repository", None);
}

#[test]
fn a_reftable_repository_needs_a_commit_id() {
    let repo = Repo::sample("");
    let expected = repo.expected("HEAD");
    // Fake the reftable, because Git before 2.45 cannot create one.
    repo.write(".git/reftable/tables.list", "");
    repo.write(".git/HEAD", "ref: refs/heads/.invalid\n");
    refused(seal_folder(&repo.path, None), "unsupported-format", None);
    assert_eq!(seal_folder(&repo.path, Some(&expected.0.id)).unwrap(), expected);
}

#[test]
fn a_bad_loose_object_is_refused_by_its_path() {
    let repo = Repo::sample("");
    for (path, swapped) in [("src/text", &b"blob 5\0other"[..]), ("a", b"tree 0\0")] {
        let id = repo.id(&format!("HEAD:{path}"));
        let file = format!(".git/objects/{}/{}", &id[..2], &id[2..]);
        let original = fs::read(repo.path.join(&file)).unwrap();
        fs::remove_file(repo.path.join(&file)).unwrap();
        refused(seal_folder(&repo.path, None), "missing-object", Some(path));
        for (content, cause) in [
            (&compress(swapped)[..], "hash-mismatch"),
            (&original[..original.len() / 2], "corrupt-object"),
            (b"", "corrupt-object"),
            (&compress(b"blob 99999999999\0"), "too-large"),
        ] {
            repo.write(&file, content);
            refused(seal_folder(&repo.path, None), cause, Some(path));
        }
        repo.write(&file, original);
    }
}

#[test]
fn a_bad_packed_object_is_refused_by_its_path() {
    let repo = Repo::empty("");
    repo.write("dir/file", "marked content");
    repo.commit();
    repo.git("-c pack.compression=0 repack -adF");
    let mut files = fs::read_dir(repo.path.join(".git/objects/pack")).unwrap();
    let is_pack = |path: &std::path::PathBuf| path.extension().is_some_and(|end| end == "pack");
    let pack = files.find_map(|file| Some(file.unwrap().path()).filter(is_pack)).unwrap();
    let mut bytes = fs::read(&pack).unwrap();
    let mark = bytes.windows(6).position(|bytes| bytes == b"marked").unwrap();
    bytes[mark] ^= 1;
    fs::remove_file(&pack).and_then(|()| fs::write(&pack, bytes)).unwrap();
    refused(seal_folder(&repo.path, None), "corrupt-object", Some("dir/file"));
}
