//! A backup of many records is merged in many transactions.

use std::sync::Arc;

use rusqlite::Connection;
use stillmade_engine::{
    Engine,
    transactions::{audit::check_store, projects},
};
use stillmade_protocol::{
    ExecutionId,
    worker::{Error, Identities, Outcome},
};
use stillmade_store::Store;

use crate::{fake_supervisor::FakeSupervisor, fixtures::*, jobs::conclusion};

const PLACEMENTS: usize = 2;

/// Runs jobs that each save a revision, and backs the store up.
async fn backup_of_many_jobs(store: &Arc<Store>, revisions: usize) -> Vec<u8> {
    let (supervisor, mut backup) = (FakeSupervisor::start(), Vec::new());
    let engine = supervisor.engine(store).await;
    for number in 0..PLACEMENTS * revisions {
        let (placement, mut plan) =
            (number % PLACEMENTS, compute_plan(&format!("write {number}"), true));
        plan.restored =
            store.read(|it| it.revisions().current(&project(), &label(placement))).unwrap();
        let mut request = in_placement(submission(""), placement, grant(store, &plan));
        request.revision = plan.restored.as_ref().map(|it| it.revision);
        let job = engine.submit(request, Identities::default(), plan).await.unwrap();
        assert_eq!(conclusion(&engine, job).await.outcome, Outcome::Succeeded);
    }
    conclusion(&engine, submit_once(&engine).await.unwrap()).await;
    store.backup(&mut backup).unwrap();
    backup
}

async fn submit_once(engine: &Arc<Engine>) -> Result<ExecutionId, Error> {
    engine.submit(submission("once"), Identities::default(), compute_plan("write 1", false)).await
}

fn count(database: &Connection, table: &str) -> u32 {
    database.query_one(&format!("SELECT count(*) FROM {table}"), (), |row| row.get(0)).unwrap()
}

fn text(database: &Connection, sql: &str) -> String {
    database.query_one(sql, (), |row| row.get(0)).unwrap()
}

#[tokio::test]
async fn a_merge_that_is_cut_short_keeps_what_it_has_brought_and_can_be_repeated() {
    let (folder, original) = new_store();
    let backup = backup_of_many_jobs(&original, 80).await;
    let expected = Connection::open(folder.path().join("projects/records.db")).unwrap();
    for table in ["parts", "revisions", "results"] {
        let (folder, store) = new_store();
        projects::delete(&store, &project()).unwrap();
        let database = Connection::open(folder.path().join("projects/records.db")).unwrap();
        let merge = || store.merge(store.unpack(&backup[..]).unwrap(), false);

        let all_but_one = count(&expected, table) - 1;
        let fault = format!(
            "CREATE TRIGGER fault BEFORE INSERT ON {table}
             WHEN (SELECT count(*) FROM {table}) = {all_but_one} BEGIN SELECT raise(ABORT, 'cut'); END"
        );
        database.execute(&fault, ()).unwrap();
        assert_eq!(merge().unwrap_err().to_string(), "cut");
        // Parts that no revision has come back for are released again.
        assert_eq!(count(&database, table) > 1, table != "parts", "{table}");
        for placement in 0..PLACEMENTS {
            let placement = store.read(|it| it.placements().get(&project(), &label(placement)));
            assert!(placement.unwrap().is_none_or(|it| it.revision.is_some()));
        }
        assert_eq!(count(&database, "executions"), count(&database, "results"));
        assert_eq!(count(&database, "parts WHERE users = 0"), 0);

        database.execute("DROP TRIGGER fault", ()).unwrap();
        merge().unwrap();
        assert_eq!(check_store(&store).unwrap().problems, [""; 0]);
        (0..PLACEMENTS).for_each(|it| assert_eq!(history(&store, it), history(&original, it)));
        for table in ["executions", "receipts", "results", "setups", "parts", "part_uses", "usage"]
        {
            assert_eq!(count(&database, table), count(&expected, table), "{table}");
        }
        for (table, column) in [("executions", "id"), ("receipts", "digest")] {
            let sql = format!("SELECT group_concat({column} ORDER BY rowid) FROM {table}");
            assert_eq!(text(&database, &sql), text(&expected, &sql), "{table}");
        }
    }
}

#[tokio::test]
async fn a_merge_keeps_what_a_host_does_meanwhile_in_a_placement_that_it_has_brought() {
    let (_folder, original) = new_store();
    let backup = backup_of_many_jobs(&original, 5).await;
    let (folder, store) = new_store();
    let database = Connection::open(folder.path().join("projects/records.db")).unwrap();
    // The trigger stands for a host that changes the current revision at this exact moment.
    let host = "CREATE TRIGGER host AFTER INSERT ON revisions WHEN new.number = 3 BEGIN
                    UPDATE placements SET revision = new.id WHERE name = new.placement; END";
    database.execute(host, ()).unwrap();

    assert_eq!(store.merge(store.unpack(&backup[..]).unwrap(), false).unwrap().returned, 0);
    let current = store.read(|it| it.revisions().current(&project(), &label(0))).unwrap();
    assert_eq!(current.unwrap().number, 3);
}

#[tokio::test]
async fn a_request_that_the_backup_has_answered_does_not_run_again_during_the_merge() {
    let (_folder, original) = new_store();
    let backup = backup_of_many_jobs(&original, 20).await;
    let first = original.read(|it| it.jobs().by_request(&"once".parse().unwrap())).unwrap();
    let ((_folder, store), supervisor) = (new_store(), FakeSupervisor::start());
    let (engine, unpacked) = (supervisor.engine(&store).await, store.unpack(&backup[..]).unwrap());

    let merge = std::thread::spawn(move || store.merge(unpacked, false));
    while !engine.store.is_merging() && !merge.is_finished() {
        std::thread::yield_now();
    }
    let answer = loop {
        match submit_once(&engine).await {
            Err(Error::Busy { .. }) => {}
            answer => break answer,
        }
    };
    assert_eq!(answer.ok(), first.map(|(execution, _)| execution));
    merge.join().unwrap().unwrap();
}
