//! Has Git bring one pack, through the proxy. There is no checkout, hook, helper or template.

use std::{
    fs::{self, File},
    io::Write,
    process::Command,
};

use stillmade_formats::{
    fetch::{Delivery, MAX_REQUEST_BYTES, Obstacle, Order, PACK_FILE, REPOSITORY_PATH},
    json::shorten,
};

const GIT: &str = "/usr/bin/git";
const FOLDER: &str = "repository.git";
const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;
const MIN_ABBREVIATION: usize = 4;
const SHOWN_REFS: usize = 20;
const WITHOUT_BLOBS: &str = "--filter=blob:none";
const SETTINGS: &[&str] = &[
    "protocol.allow=never",
    "protocol.http.allow=always",
    "http.followRedirects=false",
    // The proxy never answers this slowly unless the Git host has stalled.
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
    "core.hooksPath=/dev/null",
    "gc.auto=0",
    "maintenance.auto=false",
    "pack.threads=1",
    "pack.writeReverseIndex=false",
    // Git would otherwise unpack a small pack into loose objects.
    "fetch.unpackLimit=1",
    "fetch.negotiationAlgorithm=noop",
];

struct Git {
    url: String,
}

pub fn fetch(proxy: &str, order: Order) -> Result<Delivery, Obstacle> {
    let git = Git { url: format!("http://{proxy}{REPOSITORY_PATH}") };
    let (delivery, wanted, filter) = match order {
        Order::Blobs(ids) => (delivery(&ids[0], None), ids.join("\n"), Some(WITHOUT_BLOBS)),
        Order::Commit { revision, without_blobs } => {
            let delivery = git.resolve(revision.as_deref().unwrap_or("HEAD"))?;
            let wanted = delivery.head.clone();
            (delivery, wanted, without_blobs.then_some(WITHOUT_BLOBS))
        }
    };
    let format = format!("--object-format={}", if delivery.is_sha256 { "sha256" } else { "sha1" });
    git.run(&["init", "--quiet", "--bare", "--template=", &format], "")?;

    let fetch = |depth: Option<&str>, wanted: &str| {
        let options =
            ["fetch", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--stdin"];
        let arguments = options.into_iter().chain(depth).chain(filter).chain(["origin"]);
        git.run(&Vec::from_iter(arguments), wanted)
    };
    let with_history = || fetch(None, "+refs/heads/*:refs/heads/*\n+refs/tags/*:refs/tags/*");
    let fetched = match is_full_id(&delivery.head).then(|| fetch(Some("--depth=1"), &wanted)) {
        // An older server serves only the tips of its refs, and no server resolves an abbreviated
        // ID.
        Some(Err(Obstacle::Other(said))) if said.contains("unadvertised object") => with_history(),
        None => with_history(),
        Some(fetched) => fetched,
    };
    // A complete pack is passed on even if Git finds fault with it, because the broker's check can
    // name the faulty path.
    let packs = fs::read_dir(format!("{FOLDER}/objects/pack")).map_err(other)?;
    let mut packs = packs.flatten().map(|entry| entry.path());
    match (packs.find(|path| path.extension().is_some_and(|it| it == "pack")), fetched) {
        (Some(pack), _) => fs::rename(pack, PACK_FILE).map(|()| delivery).map_err(other),
        (None, Ok(_)) => Err(Obstacle::Unknown(Vec::new())),
        (None, Err(obstacle)) => Err(classify(obstacle)),
    }
}

impl Git {
    /// Resolves a revision to an ID. The pack is then requested by ID, so a ref that moves
    /// meanwhile changes nothing.
    fn resolve(&self, revision: &str) -> Result<Delivery, Obstacle> {
        if is_full_id(revision) {
            return Ok(delivery(revision, None));
        }
        let is_full_name = revision == "HEAD" || revision.starts_with("refs/");
        let (options, names): (&[&str], _) = if is_full_name {
            (&["--symref"], vec![revision.to_owned()])
        } else {
            let names = ["tags", "heads"].map(|it| format!("refs/{it}/{revision}"));
            (&["--heads", "--tags"], names.into())
        };
        let listing = self.run(&[&["ls-remote"], options, &[&self.url]].concat(), "")?;
        let entries = listing.lines().filter_map(|line| line.split_once('\t'));
        let (symbolic, refs): (Vec<_>, Vec<_>) =
            entries.partition(|(id, _)| id.starts_with("ref: "));
        let peeled = |(id, name): &(&str, &str)| {
            let target = refs.iter().find(|(_, it)| it.strip_suffix("^{}") == Some(name));
            target.map_or(*id, |it| it.0).to_owned()
        };
        let found: Vec<_> =
            refs.iter().filter(|(_, name)| names.iter().any(|it| it == name)).collect();
        match (&found[..], refs.first()) {
            ([first @ (_, name), rest @ ..], _)
                if rest.iter().all(|it| peeled(it) == peeled(first)) =>
            {
                let target =
                    symbolic.iter().find(|(_, it)| it == name).map(|(it, _)| &it["ref: ".len()..]);
                Ok(delivery(first.0, Some(target.unwrap_or(name))))
            }
            ([_, ..], _) => Err(Obstacle::Ambiguous(names)),
            ([], Some((id, _))) if is_hex(revision) && revision.len() >= MIN_ABBREVIATION => {
                Ok(Delivery { head: revision.into(), ..delivery(id, None) })
            }
            ([], _) => {
                let names =
                    refs.iter().map(|(_, name)| shorten(name)).filter(|it| !it.ends_with("^{}"));
                Err(Obstacle::Unknown(names.take(SHOWN_REFS).collect()))
            }
        }
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<String, Obstacle> {
        const INPUT: &str = "input";
        fs::write(INPUT, format!("{input}\n")).map_err(other)?;
        let own = [
            format!("remote.origin.url={}", self.url),
            format!("http.postBuffer={MAX_REQUEST_BYTES}"),
        ];
        let settings = SETTINGS.iter().copied().chain(own.iter().map(String::as_str));
        let done = Command::new(GIT)
            .env_clear()
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_NO_LAZY_FETCH", "1")
            .env("GIT_DIR", FOLDER)
            .args(settings.flat_map(|setting| ["-c", setting]))
            .args(arguments)
            .stdin(File::open(INPUT).map_err(other)?)
            .output()
            .map_err(|error| other(format!("cannot run {GIT}: {error}")))?;
        std::io::stderr().write_all(&done.stderr).map_err(other)?;
        match done.status.success() {
            true => Ok(String::from_utf8_lossy(&done.stdout).into()),
            false => Err(other(String::from_utf8_lossy(&done.stderr).trim())),
        }
    }
}

fn delivery(head: &str, reference: Option<&str>) -> Delivery {
    let (head, reference) = (head.to_ascii_lowercase(), reference.map(shorten));
    Delivery { is_sha256: head.len() == SHA256_DIGITS, head, reference }
}

fn is_hex(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_hexdigit())
}

fn is_full_id(text: &str) -> bool {
    is_hex(text) && [SHA1_DIGITS, SHA256_DIGITS].contains(&text.len())
}

fn classify(obstacle: Obstacle) -> Obstacle {
    let Obstacle::Other(said) = obstacle else { return obstacle };
    let has_any = |words: &[&str]| words.iter().any(|word| said.contains(word));
    if has_any(&["not our ref", "couldn't find remote ref", "mismatched algorithms"]) {
        Obstacle::Unknown(Vec::new())
    } else if has_any(&["Operation too slow"]) {
        Obstacle::Stalled
    } else if has_any(&["corrupt", "inflate", "bad object", "unresolved delta", "collision"]) {
        Obstacle::Corrupt(said)
    } else {
        Obstacle::Other(said)
    }
}

fn other(reason: impl std::fmt::Display) -> Obstacle {
    Obstacle::Other(shorten(reason))
}
