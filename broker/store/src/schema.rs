//! Creates the database's tables, and migrates a database from an earlier version of the worker.

use std::error::Error;

use rusqlite::Connection;

const OLDEST_VERSION: u32 = 6;
/// The first step creates the oldest version, and each later step migrates to the next version. A
/// step never changes once it has been shipped.
const STEPS: [&str; 4] = [
    include_str!("schema/version-6.sql"),
    include_str!("schema/version-7.sql"),
    include_str!("schema/version-8.sql"),
    include_str!("schema/version-9.sql"),
];
const VERSION: u32 = OLDEST_VERSION + STEPS.len() as u32 - 1;

pub fn migrate(connection: &mut Connection) -> Result<(), Box<dyn Error>> {
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let steps_done = match found {
        VERSION => return Ok(()),
        0 => 0,
        OLDEST_VERSION..VERSION => found - OLDEST_VERSION + 1,
        _ => Err(format!(
            "the database has version {found}, and this release reads versions {OLDEST_VERSION} to \
             {VERSION}; install the release that wrote it"
        ))?,
    };
    let transaction = connection.transaction()?;
    STEPS[steps_done as usize..].iter().try_for_each(|step| transaction.execute_batch(step))?;
    transaction.pragma_update(None, "user_version", VERSION)?;
    Ok(transaction.commit()?)
}
