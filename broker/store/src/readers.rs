//! A fixed pool of read-only connections, so that a read waits for no writer.

use std::io;

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;

use crate::{database::Database, records::connection::Records};

const CONNECTIONS: usize = 4;
/// A reader drops its cached pages after every commit, so a large cache would only take memory.
const SETTINGS: &str = "PRAGMA query_only = ON; PRAGMA cache_size = -256;";

pub struct Readers {
    idle: Mutex<Vec<Connection>>,
    returned: Condvar,
}

impl Readers {
    pub fn open(database: &Database) -> io::Result<Self> {
        let open = |_| {
            let connection = database.connect()?;
            connection.execute_batch(SETTINGS).map_err(io::Error::other).map(|()| connection)
        };
        let idle = (0..CONNECTIONS).map(open).collect::<io::Result<_>>()?;
        Ok(Self { idle: Mutex::new(idle), returned: Condvar::new() })
    }

    pub fn read<T>(&self, work: impl FnOnce(&Records) -> T) -> T {
        let connection = {
            let mut idle = self.idle.lock();
            self.returned.wait_while(&mut idle, |idle| idle.is_empty());
            idle.pop().expect("the wait ended because there is one")
        };
        let value = Records::new(&connection).read(work);
        self.idle.lock().push(connection);
        self.returned.notify_one();
        value
    }
}
