use gix_pack::data::entry::Header;
use stillmade_source::limits;

use crate::support::*;

#[test]
fn an_altered_or_absent_object_is_refused_by_its_path() {
    let repo = Repo::sample("");
    for path in ["src/copy", "src"] {
        let ids = repo.all_objects().replace(&(repo.id(&format!("HEAD:{path}")) + "\n"), "");
        let bundle = extended(&repo.bundle_of(&ids, ""), &[entry(Header::Blob, b"altered")]);
        refused(seal_bytes(&bundle, None), "hash-mismatch", Some(path));
    }
    let ids = repo.all_objects().replace(&(repo.id("HEAD") + "\n"), "");
    refused(seal_bytes(&repo.bundle_of(&ids, ""), None), "hash-mismatch", None);
}

#[test]
fn a_broken_stream_names_its_own_file_and_no_other() {
    let repo = Repo::empty("");
    for name in ["a", "b", "c"] {
        repo.write(name, format!("content of {name}"));
    }
    repo.commit();
    // The trees come last, so the damaged path can be named only by reading past the damage.
    let ids = repo.id("HEAD:c HEAD:b HEAD:a HEAD^{tree} HEAD");
    let mut bundle = repo.bundle_of("", "");
    let mut starts = Vec::new();
    for (id, header) in
        ids.lines().zip([Header::Blob; 3].iter().chain(&[Header::Tree, Header::Commit]))
    {
        starts.push(bundle.len() - 20);
        let content = repo.run(&format!("cat-file {} {id}", header.as_kind().unwrap()), b"");
        bundle = extended(&bundle, &[entry(*header, &content)]);
    }
    assert_eq!(seal_bytes(&bundle, None).unwrap(), repo.expected("HEAD"));
    for offset in starts[1]..starts[2] {
        let mut bundle = bundle.clone();
        bundle[offset] ^= 0x05;
        let message = refused(seal_bytes(&bundle, None), "corrupt-bundle", Some("b"));
        assert!(message.contains(&format!("at byte {}", starts[1])), "{message}");
    }
}

#[test]
fn a_wrong_checksum_a_cut_and_trailing_bytes_are_refused() {
    let bundle = Repo::sample("").bundle("- HEAD");
    let mut flipped = bundle.clone();
    *flipped.last_mut().unwrap() ^= 1;
    assert!(refused(seal_bytes(&flipped, None), "corrupt-bundle", None).contains("checksum"));
    refused(seal_bytes(&[&bundle[..], b"x"].concat(), None), "corrupt-bundle", None);
    for length in (pack_start(&bundle)..bundle.len()).step_by(13) {
        let cause = seal_bytes(&bundle[..length], None).unwrap_err().cause();
        assert!(matches!(cause, "corrupt-bundle" | "hash-mismatch"), "{length}: {cause}");
    }
}

#[test]
fn declared_counts_and_sizes_have_limits() {
    let bundle = Repo::sample("").bundle("- HEAD");
    let mut many = bundle.clone();
    many[pack_start(&bundle) + 8] = 0xff;
    assert!(refused(seal_bytes(&many, None), "too-large", None).contains("objects"));

    let mut huge = Vec::new();
    Header::Blob.write_to(u64::MAX, &mut huge).unwrap();
    refused(seal_bytes(&extended(&bundle, &[huge]), None), "too-large", None);

    let base = entry(Header::Blob, b"x");
    let header = Header::OfsDelta { base_distance: base.len() as u64 };
    let delta = entry(header, b"\x01\xff\xff\xff\xff\xff\x01");
    refused(seal_bytes(&extended(&bundle, &[base, delta]), None), "too-large", None);
}

#[test]
fn a_delta_chain_may_be_as_deep_as_gits() {
    let repo = Repo::sample("");
    let bundle = repo.bundle("- HEAD");
    let mut chain = vec![entry(Header::Blob, b"xx")];
    for depth in 0..=limits::MAX_DELTA_DEPTH as u16 {
        let header = Header::OfsDelta { base_distance: chain.last().unwrap().len() as u64 };
        chain.push(entry(header, &[&[2, 2, 2], &depth.to_be_bytes()[..]].concat()));
    }
    assert!(
        refused(seal_bytes(&extended(&bundle, &chain), None), "too-large", None).contains("chain")
    );
    chain.pop();
    assert_eq!(seal_bytes(&extended(&bundle, &chain), None).unwrap(), repo.expected("HEAD"));
}

#[test]
fn malformed_deltas_are_refused() {
    let bundle = Repo::sample("").bundle("- HEAD");
    let base = entry(Header::Blob, b"abcd");
    let header = Header::OfsDelta { base_distance: base.len() as u64 };
    let with = |delta| seal_bytes(&extended(&bundle, &[base.clone(), entry(header, delta)]), None);
    assert!(with(b"\x04\x03\x91\x01\x02\x01x").is_ok());
    for delta in [
        &b""[..],
        b"\x05\x01\x01x",
        b"\x04\x01\x00",
        b"\x04\x01\x02xy",
        b"\x04\x02\x01x",
        b"\x04\x01\x01x\x01y",
        b"\x04\x02\x91\x03\x02",
        b"\x04\x01\x90\x02",
        b"\x04\x01\xff\xff\xff\xff\xff\xff\xff\xff",
        &[0xff; 20],
    ] {
        assert!(refused(with(delta), "corrupt-bundle", None).contains("delta"), "{delta:?}");
    }
}

#[test]
fn mutated_bundles_never_panic_or_seal_anything_else() {
    let repo = Repo::sample("");
    let (original, expected) = (repo.bundle("- --all"), repo.expected("HEAD"));
    let (mut next, mut accepted) = (random(0x5eed), 0);
    for round in 0..1000 {
        let mut bundle = original.clone();
        for _ in 0..=next() % 3 {
            bundle[next() % original.len()] = next() as u8;
        }
        // Anyone can correct the checksum, so it must not be what protects the content.
        if round % 2 == 0 {
            fix_checksum(&mut bundle, pack_start(&original));
        }
        match seal_bytes(&bundle, Some(&expected.0.id)) {
            Ok(sealed) => {
                assert_eq!(sealed, expected, "round {round}");
                accepted += 1;
            }
            Err(error) => assert!(!error.is_worker_fault(), "round {round}: {error}"),
        }
    }
    assert!((1..100).contains(&accepted), "{accepted} were accepted");
}
