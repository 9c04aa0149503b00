//! Reading a file in a second process of this program, which has limits and no secrets.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use crate::{Reading, readers};

/// The program's only argument, on which it must call [`serve`] and do nothing else.
pub const COMMAND: &str = "read-document";

const MAX_SECONDS: u64 = 60;
const MAX_MEBIBYTES: u64 = 768;
const MAX_TEXT_BYTES: usize = 16 << 20;

/// From standard input to standard output.
pub fn serve() -> io::Result<()> {
    for (resource, most) in [(Resource::Data, MAX_MEBIBYTES << 20), (Resource::Cpu, MAX_SECONDS), (Resource::Core, 0)] {
        // A limit that is lower already cannot be raised, and macOS has none on memory.
        _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    // When a container runs out of memory, this goes first.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let too_long = || format!("its text is longer than {} MiB", MAX_TEXT_BYTES >> 20);
    let read =
        readers::read(&bytes).and_then(|it| (it.text.len() <= MAX_TEXT_BYTES).then_some(it).ok_or_else(too_long));
    io::stdout().write_all(&serde_json::to_vec(&read)?)
}

/// The inner error is the file's fault, and says what is wrong with it.
pub async fn read_apart(bytes: &[u8]) -> io::Result<Result<Reading, String>> {
    // That name still opens this release once an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { PathBuf::from("/proc/self/exe") } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    // The allocator would otherwise reserve more than the limit at once.
    command.arg(COMMAND).env_clear().env("MIMALLOC_ARENA_RESERVE", "32MiB").env("RAYON_NUM_THREADS", "1");
    let mut reader =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let mut input = reader.stdin.take().expect("it was piped");
    let reading = async move {
        _ = input.write_all(bytes).await;
        drop(input);
        reader.wait_with_output().await
    };
    let Ok(output) = timeout(Duration::from_secs(MAX_SECONDS), reading).await else {
        return Ok(Err(format!("reading it takes more than {MAX_SECONDS} seconds. Split it")));
    };
    let broken = || Err(format!("it broke its reader. It is damaged, or takes more than {MAX_MEBIBYTES} MiB to read"));
    Ok(serde_json::from_slice(&output?.stdout).unwrap_or_else(|_| broken()))
}
