//! Checks the options for a new daemon, and reads those of a running one.

use anyhow::Result;
use serde::Deserialize;

use crate::access::check_tunnel_privilege;
use crate::control::Identity;
use crate::error::failure;
use crate::model::EngineInfo;
use crate::plan::Options;
use crate::plan::access::choice::foreseen_tunnels;

/// Fails now for a privilege that is certain, or all but certain, to be missing later.
pub fn check_early(options: &Options, info: Option<&EngineInfo>) -> Result<()> {
    foreseen_tunnels(options, info).map_or(Ok(()), |why| check_tunnel_privilege(&why))
}

pub fn options_of(daemon: &Identity) -> Result<Options> {
    let mut options = Options::deserialize(&daemon.options).map_err(|error| {
        failure(
            format!("this version cannot read the flags of {daemon}: {error}"),
            "run `kindlb stop`, and then `kindlb start` with the flags that you want",
        )
    })?;
    options.clusters.released.clone_from(&daemon.released);
    Ok(options)
}
