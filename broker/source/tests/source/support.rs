use std::{
    fs::{self, File},
    io::{Seek, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use gix_pack::data::{self, entry::Header};
use gix_zlib::{Compression, stream::deflate};
use stillmade_protocol::{Digest, tree::Kind};
use stillmade_source::{Choice, Commit, Container, Error, bundle_folder};
use tempfile::{NamedTempFile, TempDir};

/// A commit, and each file's mode, path and content.
pub type Sealed = (Commit, Vec<(String, String, Vec<u8>)>);

pub struct Repo {
    pub path: PathBuf,
    pub temporary: TempDir,
}

impl Repo {
    pub fn empty(options: &str) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let repo = Self { path: temporary.path().join("repo"), temporary };
        fs::create_dir(&repo.path).unwrap();
        repo.git(&format!("init -b main {options}"));
        repo
    }

    /// Three commits of similar files, so that Git makes deltas. The first has the tag `v1`.
    pub fn sample(options: &str) -> Self {
        let repo = Self::empty(options);
        for name in ["a.c", "a/b", "a0", "é $HOME/%n\n\"q\"", "run.sh", "ignored"] {
            repo.write(name, "$Format:%H$\r\n");
        }
        repo.write("empty", "");
        repo.write(".gitattributes", "ignored export-ignore\n*.c export-subst\n");
        fs::set_permissions(repo.path.join("run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink("../run.sh", repo.path.join("a/link")).unwrap();
        for round in 0..3 {
            let lines: String = (0..300 - round * 20).map(|n| format!("line {n}\n")).collect();
            repo.write("src/text", &lines);
            repo.write("src/copy", lines + "more");
            repo.commit();
        }
        repo.git("tag -a v1 -m v1 HEAD~2");
        repo
    }

    pub fn run(&self, arguments: &str, input: &[u8]) -> Vec<u8> {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
        let output = Command::new("git")
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "1700000000 +0000")))
            .args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"])
            .args(arguments.split_whitespace())
            .current_dir(&self.path)
            .stdin(stdin)
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "git {arguments}: {errors}");
        output.stdout
    }

    pub fn git(&self, arguments: &str) -> String {
        String::from_utf8(self.run(arguments, b"")).unwrap().trim().into()
    }

    pub fn id(&self, revision: &str) -> String {
        self.git(&format!("rev-parse {revision}"))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn commit(&self) {
        self.git("add -A");
        self.git("commit -m change");
    }

    /// Stores an object without Git's checks.
    pub fn store(&self, kind: &str, content: &[u8]) -> String {
        let id = self.run(&format!("hash-object -w --literally -t {kind} --stdin"), content);
        String::from_utf8(id).unwrap().trim().into()
    }

    pub fn tree(&self, entries: &[(&str, &[u8], &str)]) -> String {
        let entry = |(mode, name, id): &(&str, &[u8], &str)| {
            let id = gix_hash::ObjectId::from_hex(id.as_bytes()).unwrap();
            [mode.as_bytes(), b" ", name, b"\0", id.as_slice()].concat()
        };
        self.store("tree", &entries.iter().flat_map(entry).collect::<Vec<_>>())
    }

    pub fn commit_tree(&self, tree: &str) {
        self.write(".git/refs/heads/main", self.git(&format!("commit-tree -m tree {tree}")));
    }

    pub fn bundle(&self, arguments: &str) -> Vec<u8> {
        self.run(&format!("bundle create {arguments}"), b"")
    }

    /// A bundle of HEAD with just these objects, which `git bundle` would refuse to make.
    pub fn bundle_of(&self, ids: &str, options: &str) -> Vec<u8> {
        let pack = self.run(&format!("pack-objects --stdout {options}"), ids.as_bytes());
        [format!("# v2 git bundle\n{} HEAD\n\n", self.id("HEAD")).into_bytes(), pack].concat()
    }

    pub fn all_objects(&self) -> String {
        self.git("cat-file --batch-all-objects --batch-check=%(objectname)") + "\n"
    }

    /// Returns the expected result, according to `git ls-tree -r` and `git cat-file`.
    pub fn expected(&self, revision: &str) -> Sealed {
        let listing = self.git(&format!("ls-tree -r -z {revision}"));
        let files = listing.split_terminator('\0').map(|line| {
            let (fields, path) = line.split_once('\t').unwrap();
            let content = self.run(&format!("cat-file blob {}", &fields[12..]), b"");
            (fields[..6].into(), path.into(), content)
        });
        let [id, tree] = ["commit", "tree"].map(|kind| self.id(&format!("{revision}^{{{kind}}}")));
        (Commit { id, tree }, files.collect())
    }
}

pub fn file_with(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub fn seal(
    bundle: &Path,
    revision: Option<&str>,
    scratch: &Path,
    contents: impl Write,
) -> Result<stillmade_source::Sealed, Error> {
    stillmade_source::seal(
        &[Container::Bundle(std::fs::File::open(bundle).unwrap())],
        revision,
        Choice::default(),
        scratch,
        contents,
    )
}

pub fn seal_bytes(bundle: &[u8], revision: Option<&str>) -> Result<Sealed, Error> {
    let mut contents = Vec::new();
    let result = seal(file_with(bundle).path(), revision, &std::env::temp_dir(), &mut contents);
    assert!(result.is_ok() || contents.is_empty(), "a refused source wrote content");
    let stillmade_source::Sealed { commit, inventory, .. } = result?;
    let (mut rest, mut files) = (&contents[..], Vec::new());
    for entry in inventory.entries() {
        let content = rest.split_off(..entry.length as usize).unwrap();
        assert_eq!(entry.sha256, Digest::of(content));
        let mode = match (entry.kind, entry.executable) {
            (Kind::Link, _) => "120000",
            (Kind::File, true) => "100755",
            (Kind::File, false) => "100644",
        };
        files.push((mode.into(), entry.path.to_string(), content.into()));
    }
    assert!(rest.is_empty());
    Ok((commit, files))
}

pub fn bundle_bytes(folder: &Path, revision: Option<&str>) -> Result<(String, Vec<u8>), Error> {
    let bundle = NamedTempFile::new().unwrap();
    let id =
        bundle_folder(folder, revision, Choice::default(), &mut File::create(&bundle).unwrap())?;
    Ok((id, fs::read(&bundle).unwrap()))
}

/// Bundles a folder and seals the bundle. Only the bundling may fail, because it checks what
/// sealing checks.
pub fn seal_folder(folder: &Path, revision: Option<&str>) -> Result<Sealed, Error> {
    let (id, bundle) = bundle_bytes(folder, revision)?;
    Ok(seal_bytes(&bundle, Some(&id)).unwrap())
}

/// Asserts that the source was refused with this cause and path, and returns the message.
#[track_caller]
pub fn refused<T>(result: Result<T, Error>, cause: &str, path: Option<&str>) -> String {
    let error = result.err().expect("the source was accepted");
    let found = (error.cause(), error.path(), error.is_worker_fault());
    assert_eq!(found, (cause, path, false), "{error}");
    let shown = path.filter(|path| path.len() < 300).map(|path| format!("{path:?}"));
    assert!(error.to_string().contains(&shown.unwrap_or_default()), "{error}");
    error.to_string()
}

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut zlib = deflate::Write::new(Vec::new(), Compression::BEST_SPEED);
    zlib.write_all(bytes).and_then(|()| zlib.flush()).unwrap();
    zlib.into_inner()
}

pub fn entry(header: Header, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    header.write_to(content.len() as u64, &mut bytes).unwrap();
    [bytes, compress(content)].concat()
}

pub fn pack_start(bundle: &[u8]) -> usize {
    bundle.windows(6).position(|bytes| bytes == b"\n\nPACK").unwrap() + 2
}

/// Adds entries to a SHA-1 bundle, and corrects its count and checksum.
pub fn extended(bundle: &[u8], entries: &[Vec<u8>]) -> Vec<u8> {
    let (header, pack) = bundle.split_at(pack_start(bundle));
    let count = u32::from_be_bytes(pack[8..12].try_into().unwrap()) + entries.len() as u32;
    let start = data::header::encode(data::Version::V2, count);
    let mut bundle =
        [header, &start, &pack[12..pack.len() - 20], &entries.concat(), &[0; 20]].concat();
    fix_checksum(&mut bundle, header.len());
    bundle
}

pub fn fix_checksum(bundle: &mut [u8], pack_start: usize) {
    let (rest, checksum) = bundle.split_at_mut(bundle.len() - 20);
    let mut hasher = gix_hash::hasher(gix_hash::Kind::Sha1);
    hasher.update(&rest[pack_start..]);
    checksum.copy_from_slice(hasher.try_finalize().unwrap().as_slice());
}

/// Marsaglia's xorshift, so that a failure replays.
pub fn random(mut state: u64) -> impl FnMut() -> usize {
    move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 16) as usize
    }
}
