//! The local socket through which the other commands talk to the daemon.
//!
//! A request is one word on a line; `serve`, `release` and `sync` are followed by a JSON list of clusters, and
//! `fault` by a `FaultChange`. The
//! response is one JSON value on a line. If the daemon is stopping, or the request stops it, the
//! connection closes instead, after a `Failure` if the stop failed.
//!
//! `top` and `tap` are followed by a JSON query. Their response is [`WATCHING`], and then a value on
//! each line until either side closes.
//!
//! It is not HTTP, because after an upgrade these commands must still stop and replace the last release.

mod feed;
mod peer;
#[cfg(windows)]
mod pipe_access;
mod starting;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::feed::Feed;
pub use self::peer::Peer;
pub use self::starting::{Starting, lock_commands};
use crate::model::Failure;

/// For a request to arrive, for a report to be made, and for an answer to leave.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// How often a daemon on standby looks for an engine.
pub const ENGINE_RETRY: Duration = Duration::from_secs(1);

/// Confirms that all traffic from now on is seen. As a request, it asks whether the daemon can do that.
pub const WATCHING: &str = "watching";

/// A daemon's description of itself. This build and the last release must be able to read each other's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, derive_more::Display)]
#[display("kindlb (pid {pid})")]
pub struct Identity {
    pub pid: u32,
    pub engine: String,
    /// Identifies the network namespace.
    pub network: u64,
    /// Every network is being served, or has failed.
    pub ready: bool,
    #[serde(flatten)]
    pub launch: Launch,
    /// Always true. Only release 62aa961 reads it: its `restart` and `start --cluster` need it.
    #[serde(skip_deserializing)]
    pub takes_changes: bool,
    /// Lets `doctor` and `rules` plan with the daemon's flags.
    pub options: serde_json::Value,
    /// The clusters that `options` selects but `stop --cluster` has released.
    pub released: BTreeSet<String>,
    /// Set while an enabled daemon cannot serve, and keeps trying.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<Standby>,
}

impl Identity {
    pub fn of_this_process(
        engine: String,
        launch: &Launch,
        options: &impl Serialize,
    ) -> serde_json::Result<Self> {
        Ok(Self {
            pid: std::process::id(),
            engine,
            network: crate::os::network_identity(),
            launch: launch.clone(),
            takes_changes: true,
            options: serde_json::to_value(options)?,
            ..Self::default()
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standby {
    pub cause: Failure,
    /// No engine runs, as is usual just after a boot.
    pub lacks_engine: bool,
}

/// How a daemon was started, apart from its options.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// Where `start` sent its log.
    pub log: Option<PathBuf>,
    /// The values of the logging flags, by name.
    pub logging: BTreeMap<String, Vec<String>>,
    pub is_elevated: bool,
    /// The command that restarts the daemon, if a service manager or an engine runs it.
    pub managed_restart: Option<String>,
    /// The variables that `kindlb enable` has recorded, if that is how the daemon came to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autostart: Option<BTreeMap<String, String>>,
    /// No engine was named, so the daemon moves to one that has a cluster while its own has none.
    /// Release 62aa961 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finds_engine: Option<bool>,
    /// The certificate of the authority that it signs with, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Ending {
    Stop,
    /// The load balancers stay in place for the next process.
    Replace,
}

/// The result of a `serve` or `release` request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Made,
    /// The daemon has nothing left to serve, or was stopping anyway.
    Ended,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_identity_has_the_form_that_the_last_release_reads_and_writes() {
        let of_62aa961 = serde_json::json!({
            "pid": 7, "engine": "unix:///run/docker.sock", "network": 4, "ready": true,
            "log": null, "logging": {"verbosity": ["2"]}, "is_elevated": true, "managed_restart": null,
            "takes_changes": true, "options": {}, "released": ["a"],
        });
        let read: Identity = serde_json::from_value(of_62aa961.clone()).unwrap();
        let written = serde_json::to_value(Identity { takes_changes: true, ..read }).unwrap();
        assert_eq!(written, of_62aa961);
    }
}
