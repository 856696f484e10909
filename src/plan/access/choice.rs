//! Chooses a network's forwarder and access.

use crate::model::{Access, EngineInfo, Failure, ForwarderKind, Network, Placement};
use crate::plan::Options;

#[derive(Debug, PartialEq, Eq)]
pub enum ForwarderChoice {
    Host { bridge: String },
    Container { reason: String },
}

/// Says why tunnels will be needed, if that is certain or all but certain before any probe.
pub fn foreseen_tunnels(options: &Options, info: Option<&EngineInfo>) -> Option<String> {
    if options.access == Some(Access::Tunnel) {
        return Some("--access tunnel was asked for".to_owned());
    }
    let EngineInfo { placement: Placement::Isolated(runtime), own_container: None, .. } = info?
    else {
        return None;
    };
    let is_left_open = options.access.is_none() && options.forwarder != Some(ForwarderKind::Host);
    (is_left_open && !options.port_mapping)
        .then(|| format!("the containers of {runtime} cannot be routed to"))
}

/// `usable_bridge` gives the network's bridge if this process can program it, or says why not.
pub fn choose_forwarder(
    options: &Options,
    info: &EngineInfo,
    usable_bridge: impl FnOnce() -> Result<String, Failure>,
) -> Result<ForwarderChoice, Failure> {
    let asked =
        (options.forwarder == Some(ForwarderKind::Container)).then_some("--forwarder container");
    if let Some(flag) = asked.or(options.needs_container()) {
        return Ok(ForwarderChoice::Container { reason: flag.to_owned() });
    }
    if let (None, Some((Access::Portmap, reason))) =
        (options.forwarder, given_access(options, info))
    {
        return Ok(ForwarderChoice::Container { reason });
    }
    match usable_bridge() {
        Ok(bridge) => Ok(ForwarderChoice::Host { bridge }),
        Err(failure) if options.forwarder.is_none() => {
            Ok(ForwarderChoice::Container { reason: failure.what })
        }
        Err(failure) => Err(failure),
    }
}

/// Returns the access that needs no probe, with the reason.
pub fn given_access(options: &Options, info: &EngineInfo) -> Option<(Access, String)> {
    if let Some(access) = options.access {
        return Some((access, format!("--access {access}")));
    }
    let is_out_of_reach = info.own_container.is_some() && info.placement != Placement::Unknown;
    is_out_of_reach.then(|| {
        (Access::Portmap, "kindlb is in a container, on an engine in a VM or rootless".to_owned())
    })
}

/// Returns the access for a network whose probe address does not answer.
pub fn unrouted_access(
    options: &Options,
    info: &EngineInfo,
    network: &Network,
) -> Result<Access, Failure> {
    let name = &network.name;
    if info.own_container.is_some() {
        return Err(Failure::new(
            format!("kindlb's container cannot reach the network {name}"),
            format!("run it with `--network {name}` or `--network host`"),
        ));
    }
    if info.remote_host().is_some() {
        return Err(Failure::new(
            format!(
                "the engine at {} is remote: neither its addresses nor its portmaps answer here",
                info.address
            ),
            format!("run kindlb on that machine, or there as a container with `--network {name}`"),
        ));
    }
    Ok(if options.port_mapping { Access::Portmap } else { Access::Tunnel })
}
