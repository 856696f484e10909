//! What can be learnt about a process.

use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::native::user_and_host;
use crate::model::text::join;

/// Returns a unique, human-readable description of this process.
pub fn describe_process() -> String {
    static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
        let (user, host) = user_and_host();
        let since = k8s_openapi::jiff::Timestamp::now();
        format!("pid {} of {user} on {host}, since {since:.3}", std::process::id())
    });
    DESCRIPTION.clone()
}

/// Returns the command that restarts this process, if it is the main one of a service or a container.
pub fn managed_restart() -> Option<&'static str> {
    let pid = std::process::id();
    if env::var("SYSTEMD_EXEC_PID").is_ok_and(|main| main == pid.to_string()) {
        Some("sudo systemctl restart kindlb")
    } else if env::var("XPC_SERVICE_NAME").is_ok_and(|name| name == "dev.kindlb") {
        Some("sudo launchctl kickstart -k system/dev.kindlb")
    } else {
        (pid == 1).then_some("docker restart CONTAINER")
    }
}

/// Tells whether a signal has stopped the process. Only Linux can tell.
pub fn is_suspended(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| status.contains("\nState:\tT"))
}

/// Runs a program to its end, and returns its output. A failure is described by what it has printed.
pub fn run(command: &mut Command) -> Result<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = join(words.map(|word| word.display()), " ");
    let output = command.output().with_context(|| format!("cannot run `{line}`"))?;
    let [printed, complaint] =
        [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success(), "`{line}` failed: {}", (complaint + printed.clone()).trim());
    Ok(printed.into_owned())
}
