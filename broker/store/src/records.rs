//! The only SQL in the worker.

use std::{fmt::Display, io, path::Path, str::FromStr, sync::Mutex};

use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params, types::Type};
use rusqlite_migration::{M, Migrations};
use serde::{Serialize, de::DeserializeOwned};
use stillmade_protocol::{
    Digest, ExecutionId, RequestId, RunId,
    worker::{JobResult, Key},
};

/// Released entries never change. A database from a later release is refused.
const MIGRATIONS: &[M<'static>] = &[M::up(include_str!("schema-1.sql"))];

pub struct Records(Mutex<Connection>);

#[derive(Clone, Copy)]
pub enum Document {
    Source,
    Package,
}

impl Document {
    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Package => "package",
        }
    }
}

/// A job as it was submitted. The store keeps `bindings` without reading it.
pub struct Execution<B> {
    pub id: ExecutionId,
    pub request_id: Option<RequestId>,
    pub request_digest: Digest,
    pub request: String,
    pub bindings: B,
}

/// The newest receipt.
pub struct Head {
    pub sequence: u64,
    pub digest: Digest,
}

/// What ends a job, with the head that its receipt makes.
pub struct Acceptance {
    pub result: JobResult,
    pub head: Head,
}

impl Records {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let open = || -> Result<_, Box<dyn std::error::Error>> {
            let mut database = Connection::open(path)?;
            database.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                 PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;",
            )?;
            Migrations::from_slice(MIGRATIONS).to_latest(&mut database)?;
            Ok(Self(Mutex::new(database)))
        };
        open().map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
    }

    pub fn add_key(&self, key: &Key) -> io::Result<()> {
        let sql = "INSERT OR IGNORE INTO keys (id, public_key) VALUES (?, ?)";
        self.run(|db| db.execute(sql, params![key.key_id.to_string(), key.public_key]).map(drop))
    }

    pub fn keys(&self) -> io::Result<Vec<Key>> {
        let key = |row: &Row| Ok(Key { key_id: parsed(row, 0)?, public_key: row.get(1)? });
        self.run(|db| {
            db.prepare("SELECT id, public_key FROM keys ORDER BY position")?
                .query_map([], key)?
                .collect()
        })
    }

    pub fn add_document(
        &self,
        kind: Document,
        digest: Digest,
        body: &impl Serialize,
    ) -> io::Result<()> {
        let values = params![kind.name(), digest.to_string(), serde_json::to_string(body)?];
        self.run(|db| {
            db.execute("INSERT OR IGNORE INTO documents VALUES (?, ?, ?)", values).map(drop)
        })
    }

    pub fn document<T: DeserializeOwned>(
        &self,
        kind: Document,
        digest: Digest,
    ) -> io::Result<Option<T>> {
        let sql = "SELECT body FROM documents WHERE kind = ? AND digest = ?";
        self.run(|db| {
            db.query_row(sql, [kind.name(), &digest.to_string()], |row| json(row, 0)).optional()
        })
    }

    /// The job that has this request ID, and the digest of its request.
    pub fn request(&self, id: &RequestId) -> io::Result<Option<(ExecutionId, Digest)>> {
        let sql = "SELECT id, request_digest FROM executions WHERE request_id = ?";
        let found = |row: &Row| Ok((parsed(row, 0)?, parsed(row, 1)?));
        self.run(|db| db.query_row(sql, [id.as_str()], found).optional())
    }

    /// Returns `false`, and records nothing, if the request ID is taken.
    pub fn add_execution(&self, execution: &Execution<impl Serialize>) -> io::Result<bool> {
        let sql = "INSERT INTO executions (id, request_id, request_digest, bindings, request)
                   VALUES (?, ?, ?, ?, ?) ON CONFLICT (request_id) DO NOTHING";
        let values = params![
            execution.id.to_string(),
            execution.request_id.as_ref().map(RequestId::as_str),
            execution.request_digest.to_string(),
            serde_json::to_string(&execution.bindings)?,
            execution.request,
        ];
        self.run(|db| Ok(db.prepare_cached(sql)?.execute(values)? == 1))
    }

    /// Fails if the job has been dispatched before, so that nothing runs twice.
    pub fn dispatch(&self, execution: ExecutionId, run: RunId) -> io::Result<()> {
        let sql = "UPDATE executions SET run = ? WHERE id = ? AND run IS NULL AND NOT ended";
        self.run(|db| {
            match db.prepare_cached(sql)?.execute([run.to_string(), execution.to_string()])? {
                1 => Ok(()),
                rows => Err(rusqlite::Error::StatementChangedRows(rows)),
            }
        })
    }

    /// The bindings of each job without a result, oldest first, with its run if it had one.
    pub fn unfinished<B: DeserializeOwned>(&self) -> io::Result<Vec<(B, Option<RunId>)>> {
        let sql = "SELECT bindings, run FROM executions WHERE NOT ended ORDER BY rowid";
        let job = |row: &Row| {
            let is_dispatched = row.get_ref(1)?.data_type() != Type::Null;
            Ok((json(row, 0)?, is_dispatched.then(|| parsed(row, 1)).transpose()?))
        };
        self.run(|db| db.prepare(sql)?.query_map([], job)?.collect())
    }

    /// The one transaction that ends a job. `decide` sees the chain's head, which cannot move
    /// until its answer is committed. A job that has ended cannot end again.
    pub fn accept(
        &self,
        execution: ExecutionId,
        decide: impl FnOnce(Option<Head>) -> io::Result<Acceptance>,
    ) -> io::Result<Acceptance> {
        self.run(|db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let head = transaction
                .prepare_cached(
                    "SELECT sequence, digest FROM receipts ORDER BY sequence DESC LIMIT 1",
                )?
                .query_row([], |row| {
                    Ok(Head { sequence: row.get::<_, i64>(0)? as u64, digest: parsed(row, 1)? })
                })
                .optional()?;
            let accepted = match decide(head) {
                Ok(accepted) => accepted,
                Err(error) => return Ok(Err(error)),
            };
            let (Acceptance { result, head }, id) = (&accepted, execution.to_string());
            let insert = |sql, values: &[&dyn rusqlite::ToSql]| {
                transaction.prepare_cached(sql)?.execute(values)
            };
            insert("UPDATE executions SET ended = TRUE WHERE id = ?", params![id])?;
            insert("INSERT INTO results VALUES (?, ?)", params![id, text(&result.conclusion)])?;
            insert(
                "INSERT INTO receipts VALUES (?, ?, ?, ?)",
                params![head.sequence as i64, id, head.digest.to_string(), text(&result.receipt)],
            )?;
            transaction.commit()?;
            Ok(Ok(accepted))
        })?
    }

    /// `None` for no such job, and `Some(None)` for one without a result.
    pub fn result(&self, execution: ExecutionId) -> io::Result<Option<Option<JobResult>>> {
        let sql = "SELECT ended, conclusion, envelope FROM executions
                   LEFT JOIN results ON results.execution = id
                   LEFT JOIN receipts ON receipts.execution = id WHERE id = ?";
        let result = |row: &Row| match row.get(0)? {
            true => Ok(Some(JobResult { conclusion: json(row, 1)?, receipt: json(row, 2)? })),
            false => Ok(None),
        };
        self.run(|db| db.prepare_cached(sql)?.query_row([execution.to_string()], result).optional())
    }

    fn run<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> io::Result<T> {
        work(&mut self.0.lock().expect("a panic aborts")).map_err(io::Error::other)
    }
}

fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the protocol's types are JSON")
}

fn parsed<T: FromStr<Err: Display>>(row: &Row, column: usize) -> rusqlite::Result<T> {
    row.get_ref(column)?.as_str()?.parse().map_err(|error| damaged(column, error))
}

fn json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| damaged(column, error))
}

fn damaged(column: usize, error: impl Display) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.to_string().into())
}
