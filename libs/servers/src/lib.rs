//! Private NATS and PostgreSQL servers on loopback, for `praxa dev` and for tests.
//!
//! A server stops when its handle is dropped or its parent dies, however that happens.

mod nats;
mod postgres;
mod process;

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    net::TcpListener,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

pub use nats::Nats;
pub use postgres::Postgres;

/// A free port below the range that the system gives to outgoing connections, so that it stays free across a restart.
/// They are given in turn, since one that was given a moment ago may not be bound yet. Browsers refuse 10080.
pub fn free_port() -> io::Result<u16> {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(rand::random::<u16>().into()));
    let mut candidates = (0..1000).map(|_| (10_100 + NEXT.fetch_add(1, Ordering::Relaxed) % 22_000) as u16);
    candidates
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .ok_or_else(|| io::Error::other("no port is free"))
}

/// Replaces a file in one step with one that only its owner can read.
pub fn write_private(path: &Path, contents: &str) -> io::Result<()> {
    let draft = path.with_extension("part");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.set_permissions(Permissions::from_mode(0o600))?;
    file.write_all(contents.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}
