use std::{
    env,
    fs::{self, File, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;
use rustix::process::{Signal, geteuid};

use crate::{
    free_port,
    process::{Process, find_program, lock_log, not_installed, tethered, unpacked},
    write_private,
};

/// PostgreSQL will not run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65534;

pub struct Postgres {
    programs: PathBuf,
    /// Holds `data`, once that is whole.
    home: PathBuf,
    log: PathBuf,
    port: u16,
    password: String,
    process: Option<Process>,
}

impl Postgres {
    /// Keeps its data in `directory/postgres`. `PRAXA_POSTGRES_BIN` names the folder of its programs.
    pub async fn start(directory: &Path, password: &str) -> anyhow::Result<Self> {
        let version = fs::read_to_string(directory.join("postgres/data/PG_VERSION")).ok();
        Self::start_from(find_programs(version.as_deref())?, directory, password).await
    }

    pub async fn start_from(programs: PathBuf, directory: &Path, password: &str) -> anyhow::Result<Self> {
        let home = std::path::absolute(directory)?.join("postgres");
        let (log, password) = (directory.join("postgres.log"), password.to_owned());
        let mut postgres = Self { programs, home, log, port: free_port()?, password, process: None };
        if !postgres.home.join("data").exists() {
            postgres.initialise().await?;
        }
        // Another process can take a port between our finding it free and the server's binding it.
        if postgres.restart().await.is_err() {
            postgres.port = free_port()?;
            postgres.restart().await?;
        }
        Ok(postgres)
    }

    pub fn url(&self) -> String {
        format!("postgres://praxa:{}@127.0.0.1:{}/postgres?sslmode=disable", self.password, self.port)
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().is_none_or(Process::has_exited)
    }

    /// Stops it without a checkpoint, as a crash would.
    pub fn kill(&mut self) {
        self.process.take().inspect(|process| process.signal(Signal::QUIT));
    }

    /// On the same port and data.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.process = None;
        let log = lock_log(&self.log).await?;
        // The lock shows that the process named in it is gone, even if its id has been given to another.
        _ = fs::remove_file(self.home.join("data/postmaster.pid"));
        let mut command = self.command("postgres", &log)?;
        command.arg("-D").arg(self.as_it_sees("data")).args([
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            &self.port.to_string(),
        ]);
        command.args(["-c", "max_connections=200", "-c", "shared_buffers=64MB", "-c", "jit=off"]);
        self.process
            .insert(Process::spawn("PostgreSQL", command, &self.log)?)
            .wait_for_line("ready to accept connections")
            .await
    }

    /// Made under another name, so that an interrupted start leaves nothing half-made.
    async fn initialise(&self) -> anyhow::Result<()> {
        let log = lock_log(&self.log).await?;
        _ = fs::remove_dir_all(&self.home);
        fs::create_dir_all(&self.home)?;
        fs::set_permissions(&self.home, Permissions::from_mode(0o700))?;
        write_private(&self.home.join("password"), &self.password)?;
        if geteuid().is_root() {
            for path in [self.home.clone(), self.home.join("password")] {
                chown(path, Some(NOBODY), Some(NOBODY))?;
            }
        }
        let mut command = self.command("initdb", &log)?;
        command.arg("-D").arg(self.as_it_sees("new")).arg("--pwfile").arg(self.as_it_sees("password"));
        // It listens only on loopback, and SCRAM is slow in a build without optimisation.
        command.args(["--username=praxa", "--auth=password", "--encoding=UTF8", "--locale=C"]);
        Process::spawn("initdb", command, &self.log)?.wait_for_success().await?;
        fs::remove_file(self.home.join("password"))?;
        Ok(fs::rename(self.home.join("new"), self.home.join("data"))?)
    }

    fn command(&self, program: &str, log: &File) -> anyhow::Result<Command> {
        let mut command = tethered(&self.programs.join(program), &self.home, log)?;
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ok(command)
    }

    /// `nobody` may be unable to enter the folders above the data, such as /root, but can use an open descriptor of it.
    fn as_it_sees(&self, name: &str) -> PathBuf {
        if geteuid().is_root() && cfg!(target_os = "linux") {
            Path::new("/proc/self/fd/9").join(name)
        } else {
            self.home.join(name)
        }
    }
}

/// The newest installation, or the one whose major version made the data.
fn find_programs(data_version: Option<&str>) -> anyhow::Result<PathBuf> {
    if let Some(programs) = env::var_os("PRAXA_POSTGRES_BIN") {
        return Ok(std::path::absolute(programs)?);
    }
    let children = |parent| fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path().join("bin"));
    let installed = ["/usr/lib/postgresql", "/opt/homebrew/opt", "/usr/local/opt"].map(PathBuf::from);
    let packaged = installed.into_iter().chain(unpacked("postgres/usr/lib/postgresql")).flat_map(children);
    let installations = find_program("initdb", packaged).filter_map(|initdb| {
        let programs = initdb.canonicalize().ok()?.parent()?.to_owned();
        let version =
            String::from_utf8(Command::new(programs.join("postgres")).arg("--version").output().ok()?.stdout).ok()?;
        let major: u32 =
            version.split(|character: char| !character.is_ascii_digit()).find_map(|digits| digits.parse().ok())?;
        Some((major, programs))
    });
    let installations: Vec<_> = installations.filter(|(major, _)| *major >= 14).collect();
    let newest = installations
        .iter()
        .max()
        .ok_or_else(|| not_installed("PostgreSQL 14 or later", "postgresql", "postgresql@17"))?;
    match data_version.map(str::trim) {
        None => Ok(newest.1.clone()),
        Some(wanted) => {
            (installations.iter().find(|(major, _)| major.to_string() == wanted).map(|(_, programs)| programs.clone()))
                .with_context(|| format!("the data was made by PostgreSQL {wanted}, which is not installed"))
        }
    }
}
