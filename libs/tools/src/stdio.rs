//! A server as a child process.

use std::{collections::BTreeMap, io, process::Stdio, sync::Arc, time::Duration};

use parking_lot::Mutex;
use praxa_config::ToolServerConfig;
use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::MAX_MESSAGE_BYTES;

const STDERR_TAIL_BYTES: usize = 2048;

/// After its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// The longest that a server takes to end.
pub(crate) const ENDING: Duration = Duration::from_secs(3);

type Stdin = Arc<tokio::sync::Mutex<Option<ChildStdin>>>;

/// Dropping it ends the server, and whatever a launcher such as npx started for it.
pub(crate) struct Process {
    stop: CancellationToken,
    ended: CancellationToken,
    stderr_tail: Arc<Mutex<Vec<u8>>>,
}

pub(crate) struct Pipes {
    stdin: Stdin,
    stdout: BufReader<ChildStdout>,
    /// Kept here, since a read may be cancelled in the middle of a line.
    line: Vec<u8>,
}

/// Dropping it kills the group, also when this program exits.
struct Group(Option<Pid>);

impl Process {
    pub fn spawn(config: &ToolServerConfig, env: &BTreeMap<String, String>) -> io::Result<(Self, Pipes)> {
        let mut command = Command::new(&config.command[0]);
        command.args(&config.command[1..]).env_clear().envs(env).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(cwd) = &config.cwd {
            command.current_dir(cwd);
        }
        let mut child = command.spawn()?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let stdin = Arc::new(child.stdin.take().into());
        let process =
            Self { stop: CancellationToken::new(), ended: CancellationToken::new(), stderr_tail: Arc::default() };
        tokio::spawn(drain(stderr, process.stderr_tail.clone()));
        let group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        tokio::spawn(supervise(child, group, Arc::clone(&stdin), process.stop.clone(), process.ended.clone()));
        Ok((process, Pipes { stdin, stdout: BufReader::new(stdout), line: Vec::new() }))
    }

    pub fn has_exited(&self) -> bool {
        self.stop.is_cancelled() || self.ended.is_cancelled()
    }

    pub async fn end(&self) {
        self.stop.cancel();
        self.ended.cancelled().await;
    }

    /// For a server that is not going to be used.
    pub async fn last_words(self) -> String {
        _ = timeout(Duration::from_millis(100), self.ended.cancelled()).await;
        String::from_utf8_lossy(&self.stderr_tail.lock()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Group {
    fn signal(&self, signal: Signal) {
        self.0.into_iter().for_each(|group| _ = kill_process_group(group, signal));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// Ends the server as the specification asks: by closing its input, then with SIGTERM, and then with SIGKILL.
async fn supervise(mut child: Child, group: Group, stdin: Stdin, stop: CancellationToken, ended: CancellationToken) {
    if stop.run_until_cancelled(child.wait()).await.is_none() {
        let closing = async {
            stdin.lock().await.take();
            child.wait().await
        };
        if timeout(GRACE, closing).await.is_err() {
            group.signal(Signal::TERM);
            _ = timeout(GRACE, child.wait()).await;
        }
    }
    drop(group);
    ended.cancel();
}

/// A server whose log is not read blocks as soon as the pipe is full.
async fn drain(mut stderr: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let mut chunk = vec![0; 16 << 10];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        let mut tail = tail.lock();
        tail.extend_from_slice(&chunk[..length]);
        let surplus = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..surplus);
    }
}

impl Transport<RoleClient> for Pipes {
    type Error = io::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let stdin = self.stdin.clone();
        async move {
            let mut line = serde_json::to_vec(&message)?;
            line.push(b'\n');
            stdin.lock().await.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(&line).await
        }
    }

    /// Skips whatever is not a message, since servers print banners. A line past the limit ends the connection.
    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let room = MAX_MESSAGE_BYTES - self.line.len();
            (&mut self.stdout).take(room as u64).read_until(b'\n', &mut self.line).await.ok()?;
            let line = Some(std::mem::take(&mut self.line)).filter(|line| line.ends_with(b"\n"))?;
            if let Ok(message) = serde_json::from_str(&crate::result::parseable(&String::from_utf8_lossy(&line))) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
