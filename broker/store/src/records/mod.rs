//! The only SQL in the worker.
//!
//! Values go in as a tuple, through serde. A query selects one column of JSON, which comes out
//! the same way.

mod admissions;
mod authoring;
mod documents;
mod executions;
mod holds;
mod keys;
mod merge;
mod placements;
mod projects;
mod recovery_points;
mod runtimes;
mod traffic;
mod upkeep;

use std::{cell::RefCell, io, path::Path};

use rusqlite::{
    Connection, ErrorCode, Transaction, TransactionBehavior, params_from_iter,
    types::{Value as Sql, ValueRef},
};
use rusqlite_migration::{M, Migrations};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use stillmade_protocol::{Label, worker::Event};

pub use admissions::Dossier;
pub use authoring::CandidateKeys;
pub use documents::Document;
pub use executions::{Execution, Head, Unfinished, value_bytes};
pub use holds::Hold;
pub use placements::{Applied, Setting};
pub use recovery_points::RecoveryPoint;
pub use runtimes::{Phase, Runtime};

use crate::Content;

/// Released entries never change. A database from a later release is refused.
const MIGRATIONS: &[M<'static>] = &[
    M::up(include_str!("schema-1.sql")),
    M::up(include_str!("schema-2.sql")),
    M::up(include_str!("schema-3.sql")),
    M::up(include_str!("schema-4.sql")),
    M::up(include_str!("schema-5.sql")),
    M::up(include_str!("schema-6.sql")),
    M::up(include_str!("schema-7.sql")),
];

pub struct Records<'a> {
    database: &'a Connection,
    content: &'a Content,
    /// Those of the open transaction.
    events: RefCell<Vec<(Label, Event)>>,
}

pub(crate) fn open(path: &Path, vfs: &str) -> io::Result<Connection> {
    let open = || -> Result<_, Box<dyn std::error::Error>> {
        let mut database = Connection::open_with_flags_and_vfs(path, Default::default(), vfs)?;
        database.set_prepared_statement_cache_capacity(128);
        database.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;",
        )?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut database)?;
        Ok(database)
    };
    open().map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

impl<'a> Records<'a> {
    pub(crate) fn new(database: &'a Connection, content: &'a Content) -> Self {
        Self { database, content, events: RefCell::default() }
    }

    pub(crate) fn transaction<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, E>,
    ) -> Result<(T, Vec<(Label, Event)>), E> {
        let transaction = self.begin(TransactionBehavior::Immediate)?;
        let value = work(self)?;
        transaction.commit().map_err(fault)?;
        Ok((value, self.events.take()))
    }

    pub(crate) fn snapshot<T>(&self, work: impl FnOnce(&Self) -> io::Result<T>) -> io::Result<T> {
        let _transaction = self.begin(TransactionBehavior::Deferred)?;
        work(self)
    }

    fn begin(&self, behavior: TransactionBehavior) -> io::Result<Transaction<'_>> {
        Transaction::new_unchecked(self.database, behavior).map_err(fault)
    }

    /// Returns how many rows changed.
    fn execute(&self, sql: &str, values: impl Serialize) -> io::Result<u64> {
        let mut statement = self.database.prepare_cached(sql).map_err(fault)?;
        statement.execute(params_from_iter(bind(values)?)).map(|rows| rows as u64).map_err(fault)
    }

    fn each<T: DeserializeOwned>(
        &self,
        sql: &str,
        values: impl Serialize,
        mut visit: impl FnMut(T) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut statement = self.database.prepare_cached(sql).map_err(fault)?;
        let mut rows = statement.query(params_from_iter(bind(values)?)).map_err(fault)?;
        while let Some(row) = rows.next().map_err(fault)? {
            visit(match row.get_ref(0).map_err(fault)? {
                ValueRef::Text(json) => serde_json::from_slice(json)?,
                ValueRef::Integer(number) => serde_json::from_value(number.into())?,
                _ => serde_json::from_value(Value::Null)?,
            })?;
        }
        Ok(())
    }

    fn all<T: DeserializeOwned>(&self, sql: &str, values: impl Serialize) -> io::Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, values, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    fn one<T: DeserializeOwned>(&self, sql: &str, values: impl Serialize) -> io::Result<Option<T>> {
        Ok(self.all(sql, values)?.pop())
    }

    fn number(&self, sql: &str, values: impl Serialize) -> io::Result<u64> {
        Ok(self.one(sql, values)?.flatten().unwrap_or(0))
    }
}

fn bind(values: impl Serialize) -> io::Result<impl Iterator<Item = Sql>> {
    let values: Option<Vec<Value>> = serde_json::from_value(serde_json::to_value(values)?)?;
    Ok(values.into_iter().flatten().map(|value| match value {
        Value::Null => Sql::Null,
        Value::String(text) => Sql::Text(text),
        Value::Number(number) => Sql::Integer(number.as_i64().unwrap_or(i64::MAX)),
        json => Sql::Text(json.to_string()),
    }))
}

fn fault(error: rusqlite::Error) -> io::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => io::Error::new(io::ErrorKind::StorageFull, error),
        _ => io::Error::other(error),
    }
}
