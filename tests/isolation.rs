//! A network and mounts of a test's own, in which disks can be filled.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::geteuid;

use crate::fabric::succeed;

/// Runs the calling test again, with a network and mounts of its own. Returns true in that second run.
pub async fn is_isolated() -> bool {
    if std::env::var_os("PRAXA_TEST_ISOLATED").is_some() {
        shell("ip link set lo up", &[]).await;
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--net", "--mount"]).env("PRAXA_TEST_ISOLATED", "1");
    if !geteuid().is_root() {
        again.args(["--map-current-user", "--keep-caps"]);
    }
    again.arg(std::env::current_exe().unwrap()).args([
        "--nocapture",
        "--include-ignored",
        "--exact",
        std::thread::current().name().unwrap(),
    ]);
    let said = succeed(again).await;
    assert!(said.contains("1 passed"), "{said}");
    println!("{}", said.replace("test result", "its result"));
    false
}

pub async fn shell(script: &str, paths: &[&Path]) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script, "sh"]).args(paths);
    succeed(shell).await;
}

/// A folder that is a file system of its own.
pub struct Disk(pub PathBuf);

impl Disk {
    /// It belongs to the user that PostgreSQL runs as.
    pub async fn mount(folder: PathBuf) -> Self {
        let mount =
            "mkdir -p $1 && mount -t tmpfs -o size=4g,mode=700 none $1 && { [ $(id -u) != 0 ] || chown 65534 $1; }";
        shell(mount, &[&folder]).await;
        Self(folder)
    }

    pub async fn fill(&self) {
        shell("mount -o remount,size=$(($(df -k --output=used $1 | tail -1) + 32768))k $1", &[&self.0]).await;
        let filled = fs::write(self.0.join("filler"), vec![1; 128 << 20]);
        assert_eq!(filled.unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    }

    pub async fn make_room(&self) {
        shell("rm $1/filler && mount -o remount,size=4g $1", &[&self.0]).await;
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
