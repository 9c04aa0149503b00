//! Noticing a PostgreSQL that has stopped answering without closing its connections, as in a failover.
//!
//! Left alone, TCP waits a quarter of an hour for an acknowledgement, and for ever for an answer. sqlx has no setting
//! for that and does not hand out its sockets, so they are found among the process's descriptors.

use std::{fs, io, os::unix::fs::FileTypeExt, time::Duration};

use filedescriptor::{Error, FileDescriptor};
use socket2::{SockRef, TcpKeepalive};

/// The server's kernel answers the probes, so a query may take as long as it likes.
pub const MOST_SILENCE: Duration = Duration::from_secs(10);
/// `EBADF`.
const CLOSED_MEANWHILE: i32 = 9;

/// Makes every connection to that port fail once its peer has been silent for too long.
pub fn bound_for_port(port: u16) -> io::Result<()> {
    let probes = TcpKeepalive::new().with_time(MOST_SILENCE / 2).with_interval(MOST_SILENCE / 10).with_retries(5);
    let is_socket = |entry: &fs::DirEntry| fs::metadata(entry.path()).is_ok_and(|it| it.file_type().is_socket());
    for entry in fs::read_dir("/dev/fd")?.flatten().filter(is_socket) {
        // A copy stays the same socket, even if another thread closes the original.
        let number = entry.file_name().to_string_lossy().parse::<i32>().ok();
        let copy = match number.map(|number| FileDescriptor::dup(&number)) {
            Some(Ok(copy)) => copy,
            Some(Err(Error::Dup { source, .. })) if source.raw_os_error() != Some(CLOSED_MEANWHILE) => {
                return Err(source);
            }
            _ => continue,
        };
        let socket = SockRef::from(&copy);
        if socket.peer_addr().ok().and_then(|peer| peer.as_socket()).is_some_and(|peer| peer.port() == port) {
            socket.set_tcp_keepalive(&probes)?;
            #[cfg(target_os = "linux")]
            socket.set_tcp_user_timeout(Some(MOST_SILENCE))?;
        }
    }
    Ok(())
}
