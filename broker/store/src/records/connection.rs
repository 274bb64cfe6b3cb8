//! Runs queries in one transaction.
//!
//! A query's values go in as a tuple, through serde. A query selects one column of JSON, which
//! comes out through serde too.

use std::{
    cell::{Cell, RefCell},
    io,
    sync::Arc,
};

use rusqlite::{
    Connection, ErrorCode, Transaction, TransactionBehavior, params_from_iter,
    types::{Value as Sql, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use stillmade_protocol::{Label, worker::Event};

use super::rows::Record;
use crate::pins::Pin;

/// Work that grows with a project is cut into transactions that change about this many rows, so
/// that no other writer waits long.
pub(crate) const BATCH_ROWS: u64 = 256;

/// The database, as one transaction sees it.
pub struct Records<'a> {
    connection: &'a Connection,
    changes_before_batch: Cell<u64>,
    /// The events that this transaction adds, which are announced once it has committed.
    pub(crate) events: RefCell<Vec<(Label, Event)>>,
    /// The bytes that this transaction's holds refer to stay pinned until it is over.
    pub(super) pins: RefCell<Vec<Arc<Pin>>>,
}

/// Declares the type that has a module's queries, and the method of [`Records`] that returns it.
macro_rules! queries {
    ($method:ident: $name:ident) => {
        pub struct $name<'a> {
            db: &'a Records<'a>,
        }

        impl Records<'_> {
            pub fn $method(&self) -> $name<'_> {
                $name { db: self }
            }
        }
    };
}
pub(super) use queries;

impl<'a> Records<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        let (events, pins) = Default::default();
        Self { connection, changes_before_batch: connection.total_changes().into(), events, pins }
    }

    /// Commits what `work` changes, unless `work` fails.
    pub(crate) fn write<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let begun = Transaction::new_unchecked(self.connection, TransactionBehavior::Immediate);
        let transaction = begun.map_err(to_io_error)?;
        let value = work(self)?;
        transaction.commit().map_err(to_io_error)?;
        Ok(value)
    }

    /// Shows `work` the records as they are at its first query.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Self) -> T) -> T {
        let begun = Transaction::new_unchecked(self.connection, TransactionBehavior::Deferred);
        let _transaction = begun.expect("a deferred transaction begins without touching the disk");
        work(self)
    }

    /// Runs `sql`, which deletes a few rows, until it finds none or this transaction has changed a
    /// batch of rows. Returns whether none is left.
    pub(super) fn delete_batch(&self, sql: &str, values: impl Serialize) -> io::Result<bool> {
        while !self.is_batch_full() {
            if self.execute(sql, &values)? == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn begin_batch(&self) {
        self.changes_before_batch.set(self.connection.total_changes());
    }

    /// The rows that triggers change count too.
    pub(super) fn is_batch_full(&self) -> bool {
        self.connection.total_changes() - self.changes_before_batch.get() >= BATCH_ROWS
    }

    /// Returns how many rows changed.
    pub(super) fn execute(&self, sql: &str, values: impl Serialize) -> io::Result<u64> {
        let mut statement = self.connection.prepare_cached(sql).map_err(to_io_error)?;
        Ok(statement.execute(params_from_iter(bind(values)?)).map_err(to_io_error)? as u64)
    }

    pub(super) fn run(&self, sql: &str, values: impl Serialize) -> io::Result<()> {
        self.execute(sql, values).map(drop)
    }

    pub(super) fn each<T: DeserializeOwned>(
        &self,
        sql: &str,
        values: impl Serialize,
        mut visit: impl FnMut(T) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut statement = self.connection.prepare_cached(sql).map_err(to_io_error)?;
        let mut rows = statement.query(params_from_iter(bind(values)?)).map_err(to_io_error)?;
        while let Some(row) = rows.next().map_err(to_io_error)? {
            visit(match row.get_ref(0).map_err(to_io_error)? {
                ValueRef::Text(json) => serde_json::from_slice(json)?,
                ValueRef::Integer(number) => serde_json::from_value(number.into())?,
                _ => serde_json::from_value(Value::Null)?,
            })?;
        }
        Ok(())
    }

    pub(super) fn all<T: DeserializeOwned>(
        &self,
        sql: &str,
        values: impl Serialize,
    ) -> io::Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, values, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Returns `None` both for a missing row and for a NULL.
    pub(super) fn one<T: DeserializeOwned>(
        &self,
        sql: &str,
        values: impl Serialize,
    ) -> io::Result<Option<T>> {
        Ok(self.all(sql, values)?.pop().flatten())
    }

    pub(super) fn record<T: Record>(
        &self,
        sql: &str,
        values: impl Serialize,
    ) -> io::Result<Option<T>> {
        Ok(self.one::<T::Row>(sql, values)?.map(Into::into))
    }

    pub(super) fn records<T: Record>(
        &self,
        sql: &str,
        values: impl Serialize,
    ) -> io::Result<Vec<T>> {
        Ok(self.all::<T::Row>(sql, values)?.into_iter().map(Into::into).collect())
    }

    pub(super) fn number(&self, sql: &str, values: impl Serialize) -> io::Result<u64> {
        Ok(self.one(sql, values)?.unwrap_or(0))
    }

    pub(super) fn exists(&self, sql: &str, values: impl Serialize) -> io::Result<bool> {
        let mut statement = self.connection.prepare_cached(sql).map_err(to_io_error)?;
        statement.exists(params_from_iter(bind(values)?)).map_err(to_io_error)
    }
}

fn bind(values: impl Serialize) -> io::Result<impl Iterator<Item = Sql>> {
    let values: Option<Vec<Value>> = serde_json::from_value(serde_json::to_value(values)?)?;
    Ok(values.into_iter().flatten().map(|value| match value {
        Value::Null => Sql::Null,
        Value::Bool(flag) => Sql::Integer(flag.into()),
        Value::String(text) => Sql::Text(text),
        Value::Number(number) => Sql::Integer(number.as_i64().unwrap_or(i64::MAX)),
        json => Sql::Text(json.to_string()),
    }))
}

fn to_io_error(error: rusqlite::Error) -> io::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => io::Error::new(io::ErrorKind::StorageFull, error),
        _ => io::Error::other(error),
    }
}
