//! A system unit of systemd.

use super::definition::{Definition, MARK};
use crate::model::text::join;

/// This folder exists if the machine was booted with systemd.
pub const RUNS: &str = "/run/systemd/system";
/// It takes the place of the Debian package's unit.
pub const UNIT: &str = "/etc/systemd/system/kindlb.service";

pub const REGISTER: &[&str] =
    &["systemctl daemon-reload", "systemctl --quiet reenable kindlb.service"];
pub const START: &[&str] = &["systemctl restart kindlb.service"];
pub const DISABLE: &[&str] = &["systemctl --quiet disable --now kindlb.service"];
pub const FORGET: &[&str] = &["systemctl daemon-reload"];

pub fn unit(Definition { program, arguments, variables }: &Definition) -> String {
    // Only the arguments have their variables expanded.
    let arguments = join(arguments.iter().map(|word| quoted(word).replace('$', "$$")), " ");
    let assignment =
        |(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}")));
    let environment = join(variables.iter().map(assignment), "");
    let session = variables.get("SUDO_UID").and_then(|uid| uid.parse::<u32>().ok());
    let session = session.map(|uid| format!(" user@{uid}.service")).unwrap_or_default();
    format!(
        "\
# {MARK}. `kindlb restart` changes its flags, and `kindlb disable` removes it.
[Unit]
Description=Load balancer for kind clusters (its log: kindlb logs)
# So that it stops before the engine, while it can still clean up.
After=docker.service podman.socket{session}
StartLimitIntervalSec=0

[Service]
Type=exec
{environment}ExecStart={} {arguments}
# It waits for an engine by itself. No retry cures a wrong flag, or a program that has been removed.
Restart=on-failure
RestartPreventExitStatus=2 203
RestartSec=2
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
",
        quoted(program)
    )
}

fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_unit() {
        let unit = unit(&Definition::awkward());
        for line in [
            r#"Environment="DOCKER_HOST=unix:///a b/%%t$x&.sock""#,
            r#"ExecStart="/opt/my apps/kindlb" "autostart" "--names" "--logs-dir=/a b/\"%%h\" $$HOME <&>\\""#,
        ] {
            assert!(unit.lines().any(|own| own == line), "{unit}");
        }
    }
}
