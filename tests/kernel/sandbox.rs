//! Throwaway network namespaces, with no route out.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sched::{CloneFlags, setns, unshare};

const INSIDE: &str = "KINDLB_TEST_IS_SEALED";
pub const DEADLINE: Duration = Duration::from_secs(20);

/// Runs the calling test again in a new network namespace, and `test` only there.
pub fn sealed(test: impl Future<Output = ()>) {
    seal(false, test);
}

/// Works as [`sealed`], in a user namespace, where a rootless engine's containers are.
pub fn rootless(test: impl Future<Output = ()>) {
    seal(true, test);
}

fn seal(in_user_namespace: bool, test: impl Future<Output = ()>) {
    if env::var_os(INSIDE).is_some() {
        sh("ip link set lo up");
        return tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(test);
    }
    // Ubuntu's AppArmor lets only root make a user namespace, and the bridge table's tests fail in one.
    let mut again = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/netns/as-root"));
    again
        .arg("unshare")
        .args(in_user_namespace.then_some("--map-root-user"))
        .arg("--net")
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()]);
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap());
    let output = again.env(INSIDE, "1").env("PATH", path).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

#[track_caller]
pub fn sh(script: &str) -> String {
    feed(script, "")
}

#[track_caller]
pub fn feed(script: &str, input: &str) -> String {
    let mut shell = Command::new("sh");
    let mut child = shell
        .args(["-ec", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "`{script}` failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + DEADLINE;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Another machine.
pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Self {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            sh("ip link set lo up");
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        Self(thread::spawn(create).join().unwrap())
    }

    /// For `ip link ... netns`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Sockets, threads and processes that `work` starts belong to this namespace.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}
