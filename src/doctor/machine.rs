//! The hops that all balancers share.

use std::fs;

use super::Finding;
use super::context::Context;
use crate::access::alias;
use crate::daemon::{NetworkView, check_early};
use crate::engine::{Lock, LockHeld};
use crate::error::describe;
use crate::forward::host::{self, HostKernel};
use crate::model::text::join;
use crate::model::{
    Access, ConntrackUsage, Family, ForwarderKind, Network, OwnerKind, Placement, System,
};
use crate::os;
use crate::plan::known_provider;
use crate::task::Wake;

const CLOUD_PROVIDER_KIND_LABEL: &str = "io.x-k8s.cloud-provider-kind.loadbalancer.name";

fn sysctl(path: &str) -> Option<u64> {
    fs::read_to_string(format!("/proc/sys/net/{path}")).ok()?.trim().parse().ok()
}

/// Returns a finding only if no daemon answered. The other hops work without a daemon.
pub async fn daemon(context: &Context) -> Option<Finding> {
    if context.report.is_some() {
        return None;
    }
    if let Some(error) = &context.daemon_error {
        return Some(Finding::of_error(error));
    }
    Some(match Lock::check_free(&context.survey.engine).await {
        Err(error) if error.is::<LockHeld>() => Finding::skipped(error.to_string()),
        _ => Finding::warning(
            "kindlb is not running, so new Services stay pending, addresses follow no change, \
             and a deleted Service waits for its finalizer",
            Some(System::THIS.start_or_clean_up()),
        ),
    })
}

pub async fn privileges(context: &Context) -> Finding {
    if let Some(report) = &context.report {
        return Finding::ok(format!("kindlb is running as pid {}", report.pid));
    }
    if let Err(error) = check_early(&context.options, Some(&context.survey.engine.info)) {
        return Finding::of_error(&error);
    }
    match HostKernel::open(Wake::default()).await {
        _ if alias::is_permitted() => Finding::ok("enough for every forwarder and access"),
        Err(error) if context.options.forwarder == Some(ForwarderKind::Host) => {
            Finding::of_error(&error)
        }
        _ => Finding::ok(format!(
            "not {}: enough for the container forwarder, with direct or portmap access",
            os::PRIVILEGE
        )),
    }
}

pub async fn kernel(context: &Context) -> Finding {
    let networks = context.report.iter().flat_map(|report| &report.networks);
    let mut tables =
        networks.filter_map(|network| network.conntrack).chain(host::conntrack_usage());
    if let Some(ConntrackUsage { entries, limit }) = tables.find(|table| table.is_full()) {
        return Finding::failed(
            format!("the conntrack table is full, with {entries} of {limit} entries"),
            format!(
                "raise it where the engine runs: `sudo sysctl -w net.netfilter.nf_conntrack_max={}`",
                limit.saturating_mul(4)
            ),
        );
    }
    if !os::CAN_SHARE_KERNEL || !alias::is_permitted() {
        return Finding::skipped("only root on Linux can try this machine's nftables");
    }
    match HostKernel::open(Wake::default()).await {
        Ok(_) => Finding::ok("nftables accepts every kind of rule that kindlb writes"),
        Err(error) if context.options.forwarder == Some(ForwarderKind::Host) => {
            Finding::of_error(&error)
        }
        Err(error) => {
            Finding::skipped(format!("the host forwarder is not available: {}", describe(&error)))
        }
    }
}

pub fn forwarding(context: &Context, network: &Network, view: &NetworkView) -> Finding {
    let Some(bridge) = view.bridge.as_ref().filter(|_| view.forwarder.is_none()) else {
        return Finding::skipped("the forwarder container has settings of its own");
    };
    // kind asks for IPv6 even where nobody uses it.
    let uses_ipv6 = context
        .survey
        .plan
        .frontends(&network.name)
        .keys()
        .any(|front| front.family() == Family::V6);
    let needed = ["ipv4/ip_forward".to_owned(), format!("ipv4/conf/{bridge}/forwarding")];
    let ipv6 = ["ipv6/conf/all/forwarding".to_owned(), format!("ipv6/conf/{bridge}/forwarding")];
    match needed
        .into_iter()
        .chain(ipv6.into_iter().filter(|_| uses_ipv6))
        .find(|path| sysctl(path) == Some(0))
    {
        Some(path) => {
            let name = format!("net.{}", path.replace('/', "."));
            Finding::failed(
                format!("{name} is 0, so nodes and pods cannot reach an address"),
                format!("run `sudo sysctl -w {name}=1`"),
            )
        }
        None => Finding::ok(format!("{bridge} forwards")),
    }
}

pub fn routes(context: &Context, network: &Network, view: &NetworkView) -> Finding {
    let (survey, local) = (&context.survey, os::local_addresses().unwrap_or_default());
    let help = format!(
        "disconnect the VPN or remove that route; or delete the clusters, and run `docker network rm {0}` and \
         `docker network create {0} --subnet` with a range that is free",
        network.name
    );
    let Some(bridge) = &view.bridge else {
        let access = context.access(&network.name);
        // OrbStack puts the Mac on each container network.
        if survey.engine.info.placement == Placement::RoutedVm
            || access.is_some_and(|access| access != Access::Tunnel)
        {
            return Finding::skipped("no alias is needed, so no network can clash with one");
        }
        let overlaps = |entry: &&os::LocalAddress| {
            let is_alias = entry.network == entry.address.into();
            !is_alias
                && network.subnets.iter().any(|subnet| {
                    subnet.prefix.contains(&entry.network) || entry.network.contains(&subnet.prefix)
                })
        };
        return match local
            .iter()
            .filter(|_| survey.engine.info.own_container.is_none())
            .find(overlaps)
        {
            Some(entry) => Finding::failed(
                format!(
                    "this machine is on {} through {}, which overlaps it",
                    entry.network, entry.interface
                ),
                help,
            ),
            None => Finding::ok("no network of this machine overlaps it"),
        };
    };
    let nodes =
        survey.inventory.containers_on(&network.name).flat_map(|node| node.addresses.clone());
    for target in nodes
        .chain(survey.plan.frontends(&network.name).into_iter().map(|(front, _)| front.address))
    {
        let source = os::source_towards(target);
        let through = local
            .iter()
            .find(|entry| Some(entry.address) == source)
            .map(|entry| entry.interface.as_str());
        let is_on_link = network.subnets.iter().any(|subnet| subnet.contains(target));
        if is_on_link && through != Some(bridge) && source != Some(target) {
            return Finding::failed(
                format!(
                    "{target} is routed through {}, not {bridge}",
                    through.unwrap_or("nothing")
                ),
                help,
            );
        }
    }
    Finding::ok(format!(
        "{bridge} carries {}",
        join(network.subnets.iter().map(|subnet| subnet.prefix), " and ")
    ))
}

pub async fn provider(context: &Context) -> Finding {
    let survey = &context.survey;
    for (cluster, reader) in &survey.readers {
        for (name, service) in reader.store.objects().iter().flat_map(|objects| &objects.services) {
            let rival = service
                .status_writer
                .as_deref()
                .and_then(|writer| known_provider(OwnerKind::Service, writer));
            if let Some(rival) = rival.filter(|_| {
                context.options.settings.serves(service) && service.published.condition.is_some()
            }) {
                let help = "stop it and wait two minutes, or re-create the Service with `loadBalancerClass: kindlb.dev/lb`";
                return Finding::failed(
                    format!("{rival} also writes the status of {cluster}/{name}"),
                    help,
                );
            }
        }
    }
    // Docker Desktop's own cluster uses the same label, and is none of our business.
    let names =
        survey.engine.running_with_label(CLOUD_PROVIDER_KIND_LABEL).await.unwrap_or_default();
    let ours = names.into_iter().filter(|(_, value)| {
        survey.readers.keys().any(|cluster| value.starts_with(&format!("{cluster}/")))
    });
    match join(ours.map(|(name, _)| name), " ").as_str() {
        "" => Finding::ok("no other load balancer is at work"),
        names => Finding::failed(
            format!("cloud-provider-kind has containers running: {names}"),
            format!("stop it, then run `docker rm -f {names}`"),
        ),
    }
}
