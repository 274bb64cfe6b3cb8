//! Large states: what their revisions share, and what they cost other projects.

use std::{sync::mpsc, thread, time::Duration};

use stillmade_engine::{
    JobOutputs,
    transactions::{audit::check_store, lookup::expect_project, placements, projects, revisions},
};
use stillmade_protocol::{
    Digest, Label,
    admin::Collected,
    worker::{CopyPlacement, Error, Restore, Revision},
};
use stillmade_store::Store;

use crate::fixtures::*;

const ASSETS: usize = 1500;
const ASSET_BYTES: u64 = 10;

/// Adds a revision with the same assets each time, and a document of this text.
fn import(store: &Store, document: &str) -> Result<Revision, Error> {
    let assets =
        (0..ASSETS).map(|number| (format!("media/{number}"), format!("asset {number:04}")));
    let files = Vec::from_iter([("doc".into(), document.into())].into_iter().chain(assets));
    let JobOutputs { state, blobs, .. } = as_state(store, capture(store, &files));
    let parent = store.read(|it| it.revisions().current_id(&project(), &label("large"))).unwrap();
    revisions::import(store, &project(), &label("large"), parent, state.unwrap(), blobs)
}

fn stored_bytes(store: &Store, project: &Label) -> u64 {
    store.read(|records| expect_project(records, project)).unwrap().stored_bytes
}

fn collect(store: &Store) {
    store.collect(Duration::ZERO, Duration::ZERO, &|| Ok(()), &mut Collected::default()).unwrap();
    assert_eq!(check_store(store).unwrap().problems, [""; 0]);
}

#[test]
fn revisions_share_their_unchanged_files_and_each_file_goes_with_its_last_revision() {
    let ((folder, store), placement, other) = (new_store(), label("large"), label("other"));
    let database = rusqlite::Connection::open(folder.path().join("projects/records.db")).unwrap();
    let holds = || {
        database.query_one("SELECT count(*) FROM holds", (), |row| row.get::<_, u32>(0)).unwrap()
    };
    let assets_bytes = ASSETS as u64 * ASSET_BYTES;

    let first = import(&store, "one").unwrap().revision;
    let after_first = holds();
    let second = import(&store, "three").unwrap().revision;
    assert!(holds() - after_first <= 2 * 256 + 2, "a save wrote {} holds", holds() - after_first);
    let after_second = holds();
    let restore =
        Restore { project: project(), placement: placement.clone(), revision: second, to: first };
    revisions::restore(&store, &restore).unwrap();
    assert_eq!((holds(), stored_bytes(&store, &project())), (after_second, assets_bytes + 3 + 5));

    put_project(&store, other.clone(), None);
    let copy = CopyPlacement {
        project: project(),
        placement: placement.clone(),
        revision: None,
        to_project: Some(other.clone()),
        to_placement: label("copy"),
    };
    placements::copy(&store, copy).unwrap();
    [first, second]
        .iter()
        .for_each(|id| revisions::delete(&store, &project(), &placement, *id).unwrap());
    collect(&store);
    assert_eq!(stored_bytes(&store, &project()), assets_bytes + 3);
    assert_eq!(["one", "three"].map(|it| store.content.contains(Digest::of(it))), [true, false]);

    placements::delete(&store, &project(), &placement).unwrap();
    collect(&store);
    assert_eq!(
        [project(), other.clone()].map(|it| stored_bytes(&store, &it)),
        [0, assets_bytes + 3]
    );
    projects::delete(&store, &other).unwrap();
    collect(&store);
    assert_eq!((holds(), check_store(&store).unwrap().blobs), (0, 0));
}

#[test]
fn a_large_state_over_the_quota_leaves_nothing_behind() {
    let (_folder, store) = new_store();
    let needed_bytes = ASSETS as u64 * ASSET_BYTES + 3;
    put_project(&store, project(), Some(needed_bytes - 1));
    let refusal = import(&store, "one");
    assert!(matches!(refusal, Err(Error::QuotaExceeded { needed, .. }) if needed == needed_bytes));
    assert_eq!((stored_bytes(&store, &project()), check_store(&store).unwrap().blobs), (0, 0));
    put_project(&store, project(), Some(needed_bytes));
    import(&store, "one").unwrap();
}

#[test]
fn a_backup_brings_a_deleted_large_state_back_whole() {
    let ((_folder, store), mut backup) = (new_store(), Vec::new());
    let revision = import(&store, "one").unwrap();
    store.backup(&mut backup).unwrap();
    projects::delete(&store, &project()).unwrap();
    collect(&store);
    store.merge(store.unpack(&backup[..]).unwrap(), false).unwrap();
    collect(&store);
    assert_eq!(
        (history(&store, "large"), text_of(&store, &revision)),
        (vec![revision], "one".into())
    );
    assert_eq!(stored_bytes(&store, &project()), ASSETS as u64 * ASSET_BYTES + 3);
}

#[test]
fn a_damaged_revision_is_not_restored() {
    let (folder, store) = new_store();
    let [damaged, sound] = ["one", "three"].map(|text| import(&store, text).unwrap().revision);
    let blob = folder.path().join(format!("projects/blobs-v1/{}", Digest::of("one")));
    std::fs::remove_file(blob).unwrap();
    let restore =
        Restore { project: project(), placement: label("large"), revision: sound, to: damaged };
    assert!(
        revisions::restore(&store, &restore).unwrap_err().to_string().contains("no longer stored")
    );
    assert_eq!(history(&store, "large").len(), 2);
}

#[test]
fn a_read_does_not_wait_for_a_writer_and_sees_nothing_uncommitted() {
    let ((_folder, store), (sender, receiver)) = (new_store(), mpsc::channel());
    let read_slots = || sender.send(store.read(|it| expect_project(it, &project())).unwrap().slots);
    thread::scope(|threads| {
        let written = store.write(|records| {
            records.projects().put(&project(), &label("owner"), 0, 99)?;
            threads.spawn(read_slots);
            std::io::Result::Ok(receiver.recv_timeout(Duration::from_secs(60)))
        });
        assert_eq!(written.unwrap(), Ok(4));
    });
}
