//! A server process that cannot outlive us.

use std::{
    env,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::time::sleep;

/// Moves standard output to descriptor 9, and becomes the server. A subshell stays behind, reading a pipe that only we
/// can write to, and interrupts the server when that closes.
const TETHER: &str =
    r#"exec 9>&1 1>&2 8<&0 </dev/null; (read -r _ <&8; kill -INT $$) >/dev/null 2>&1 & exec "$@" 8<&-"#;
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(15);

/// Where `scripts/dev` unpacks a server. For root that is not its own cache, which PostgreSQL's user cannot enter.
pub fn unpacked(path: &str) -> impl Iterator<Item = PathBuf> {
    let own = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    own.into_iter().chain(["/var/cache".into()]).map(move |cache| cache.join("praxa/servers").join(path))
}

pub struct Process {
    child: Child,
    log: PathBuf,
    name: &'static str,
}

/// The server's log, locked. A server's processes all inherit the lock, so having it means that the last has gone.
pub async fn lock_log(path: &Path) -> anyhow::Result<File> {
    let log = File::options().create(true).append(true).open(path).with_context(|| path.display().to_string())?;
    let deadline = Instant::now() + PATIENCE;
    while log.try_lock().is_err() {
        anyhow::ensure!(Instant::now() < deadline, "an earlier server still has {} open", path.display());
        sleep(POLL).await;
    }
    // The tail of the last run's log has been there to read until now.
    log.set_len(0)?;
    Ok(log)
}

/// A command that runs `program` tethered, with `directory` open as descriptor 9.
pub fn tethered(program: &Path, directory: &Path, log: &File) -> anyhow::Result<Command> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", TETHER, "sh"]).arg(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C").current_dir("/");
    // In a group of its own, a terminal's Ctrl-C does not stop it before the services have drained.
    command.stdin(Stdio::piped()).stdout(File::open(directory)?).stderr(log.try_clone()?).process_group(0);
    Ok(command)
}

/// Looks on `PATH`, then in the places that packages use and `PATH` often lacks.
pub fn find_program(name: &str, also_in: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    let on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    on_path.into_iter().chain(also_in).map(move |directory| directory.join(name)).filter(|path| path.is_file())
}

pub fn not_installed(what: &str, apt_package: &str, brew_formula: &str) -> anyhow::Error {
    let install = if cfg!(target_os = "macos") {
        format!("brew install {brew_formula}")
    } else {
        format!("sudo apt-get install {apt_package}")
    };
    anyhow::anyhow!("{what} is not installed. Install it with: {install}")
}

impl Process {
    pub fn spawn(name: &'static str, mut command: Command, log: &Path) -> anyhow::Result<Self> {
        Ok(Self { child: command.spawn().with_context(|| format!("starting {name}"))?, log: log.to_owned(), name })
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub async fn wait_for_line(&mut self, line: &str) -> anyhow::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.read_log().contains(line) {
            if self.has_exited() || Instant::now() > deadline {
                return self.fail();
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    pub async fn wait_for_success(mut self) -> anyhow::Result<()> {
        while !self.has_exited() {
            sleep(POLL).await;
        }
        if self.child.wait()?.success() { Ok(()) } else { self.fail() }
    }

    pub fn signal(&self, signal: Signal) {
        _ = kill_process(Pid::from_child(&self.child), signal);
    }

    fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    fn fail(&self) -> anyhow::Result<()> {
        let log = self.read_log();
        let lines: Vec<_> = log.lines().collect();
        bail!(
            "{} did not start. The end of {}:\n{}",
            self.name,
            self.log.display(),
            lines[lines.len().saturating_sub(8)..].join("\n")
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_exited() {
            self.signal(Signal::INT);
        }
        let deadline = Instant::now() + Duration::from_secs(15);
        while !self.has_exited() && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
        _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        _ = self.child.wait();
    }
}
