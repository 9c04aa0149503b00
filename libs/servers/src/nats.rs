use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;
use rustix::process::Signal;

use crate::{
    free_port,
    process::{Process, find_program, lock_log, not_installed, tethered, unpacked},
    write_private,
};

pub struct Nats {
    program: PathBuf,
    directory: PathBuf,
    port: u16,
    password: String,
    settings: String,
    /// Whether an acknowledged write is on disk. Servers before 2.10 cannot promise that.
    pub syncs_every_write: bool,
    process: Option<Process>,
}

impl Nats {
    /// Keeps its data in `directory/nats`. `PRAXA_NATS_SERVER` names the program, if the newest is not wanted.
    pub async fn start(directory: &Path, password: &str) -> anyhow::Result<Self> {
        Self::start_with(directory, password, None, "").await
    }

    /// `settings` are further lines of its configuration file.
    pub async fn start_with(
        directory: &Path,
        password: &str,
        program: Option<PathBuf>,
        settings: &str,
    ) -> anyhow::Result<Self> {
        let program = std::path::absolute(program.map_or_else(find_server, Ok)?)?;
        let mut nats = Self {
            syncs_every_write: version_of(&program)? >= vec![2, 10],
            program,
            directory: std::path::absolute(directory)?,
            port: free_port()?,
            password: password.to_owned(),
            settings: settings.to_owned(),
            process: None,
        };
        // Another process can take a port between our finding it free and the server's binding it.
        if nats.restart().await.is_err() {
            nats.port = free_port()?;
            nats.restart().await?;
        }
        Ok(nats)
    }

    pub fn url(&self) -> String {
        format!("nats://praxa:{}@127.0.0.1:{}", self.password, self.port)
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().is_none_or(Process::has_exited)
    }

    /// As `kill -9` would.
    pub fn kill(&mut self) {
        self.process.take().inspect(|process| process.signal(Signal::KILL));
    }

    pub fn signal(&self, signal: Signal) {
        self.process.iter().for_each(|process| process.signal(signal));
    }

    /// On the same port and data.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.process = None;
        let (log_path, config_path, store) =
            (self.directory.join("nats.log"), self.directory.join("nats.conf"), self.directory.join("nats"));
        let log = lock_log(&log_path).await?;
        fs::create_dir_all(&store)?;
        let sync = if self.syncs_every_write { "sync_interval: always" } else { "" };
        let Self { port, password, settings, .. } = self;
        // Streams reserve their limits, and the default allowance shrinks with the disk's free space.
        let config = format!(
            "listen: \"127.0.0.1:{port}\"\nauthorization {{ user: praxa, password: \"{password}\" }}\n\
             jetstream {{\n  store_dir: \"nats\"\n  max_file_store: 1TB\n  {sync}\n}}\n{settings}\n"
        );
        write_private(&config_path, &config)?;
        let mut command = tethered(&self.program, &store, &log)?;
        command.arg("--config").arg(config_path).current_dir(&self.directory);
        self.process.insert(Process::spawn("nats-server", command, &log_path)?).wait_for_line("Server is ready").await
    }
}

/// The newest, since an older one may be unable to read what a newer one has stored.
fn find_server() -> anyhow::Result<PathBuf> {
    if let Some(named) = env::var_os("PRAXA_NATS_SERVER") {
        return Ok(named.into());
    }
    let packaged = env::current_exe()?.with_file_name("../lib/praxa");
    let elsewhere = unpacked("nats/usr/sbin").chain(["/usr/sbin".into(), "/opt/homebrew/bin".into(), packaged]);
    let newest = find_program("nats-server", elsewhere).max_by_key(|program| version_of(program).ok());
    newest.ok_or_else(|| not_installed("nats-server", "nats-server", "nats-server"))
}

fn version_of(program: &Path) -> anyhow::Result<Vec<u32>> {
    let said =
        Command::new(program).arg("--version").output().with_context(|| format!("running {}", program.display()))?;
    Ok(String::from_utf8_lossy(&said.stdout).split(|it: char| !it.is_ascii_digit()).flat_map(str::parse).collect())
}
