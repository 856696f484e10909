//! The hops that all balancers share.

use std::fs;

use ipnet::IpNet;

use super::{Diagnosis, Finding};
use crate::access::alias;
use crate::daemon::{NetworkView, Survey, check_early};
use crate::engine::{Lock, LockHeld};
use crate::error::describe;
use crate::forward::host::{self, HostKernel};
use crate::model::text::join;
use crate::model::{
    Access, ConntrackUsage, Family, ForwarderKind, Network, OwnerKind, Placement, System,
};
use crate::os::{self, LocalAddress};
use crate::plan::known_provider;
use crate::task::Wake;

const CLOUD_PROVIDER_KIND_LABEL: &str = "io.x-k8s.cloud-provider-kind.loadbalancer.name";

pub async fn walk(diagnosis: &mut Diagnosis, survey: &Survey) -> Option<()> {
    let Survey { engine, inventory, networks, .. } = survey;
    let found = Finding::ok(format!("{} at {}", engine.info.product, engine.info.address));
    diagnosis.note("engine", "", found)?;
    // The other hops work without a daemon.
    if survey.report().is_none() {
        diagnosis.note("daemon", "", absent_daemon(survey).await)?;
    }
    diagnosis.note("privileges", "", privileges(survey).await)?;
    diagnosis.note("kernel", "", kernel(survey).await)?;
    for (name, view) in networks {
        let network = &inventory.networks[name];
        diagnosis.note("forwarding", name, forwarding(survey, network, view))?;
        let routes = match (os::local_addresses(), &view.bridge) {
            (Err(error), _) => Finding::of_unlisted_interfaces(&error),
            (Ok(local), Some(bridge)) => routes(survey, network, bridge, &local),
            (Ok(local), None) => overlaps(survey, network, local),
        };
        diagnosis.note("routes", name, routes)?;
        if let Some(error) = survey.reported(name).and_then(|network| network.error.as_ref()) {
            let finding = Finding::failed("kindlb cannot serve this network", error);
            diagnosis.note("rules", name, finding)?;
        }
    }
    diagnosis.note("provider", "", provider(survey).await)
}

fn sysctl(path: &str) -> Option<u64> {
    fs::read_to_string(format!("/proc/sys/net/{path}")).ok()?.trim().parse().ok()
}

async fn absent_daemon(survey: &Survey) -> Finding {
    if let Some(Err(error)) = &survey.daemon {
        return Finding::of_error(error);
    }
    match Lock::check_free(&survey.engine).await {
        Err(error) if error.is::<LockHeld>() => Finding::skipped(error.to_string()),
        _ => Finding::warning(
            "kindlb is not running, so new Services stay pending, addresses follow no change, \
             and a deleted Service waits for its finalizer",
            Some(System::THIS.start_or_clean_up()),
        ),
    }
}

async fn privileges(survey: &Survey) -> Finding {
    if let Some(report) = survey.report() {
        return Finding::ok(format!("kindlb is running as pid {}", report.pid));
    }
    if let Err(error) = check_early(&survey.options, Some(&survey.engine.info)) {
        return Finding::of_error(&error);
    }
    match HostKernel::open(Wake::default()).await {
        _ if alias::is_permitted() => Finding::ok("enough for every forwarder and access"),
        Err(error) if survey.options.forwarder == Some(ForwarderKind::Host) => {
            Finding::of_error(&error)
        }
        _ => Finding::ok(format!(
            "not {}: enough for the container forwarder, with direct or portmap access",
            os::PRIVILEGE
        )),
    }
}

async fn kernel(survey: &Survey) -> Finding {
    let networks = survey.report().into_iter().flat_map(|report| &report.networks);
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
        Err(error) if survey.options.forwarder == Some(ForwarderKind::Host) => {
            Finding::of_error(&error)
        }
        Err(error) => {
            Finding::skipped(format!("the host forwarder is not available: {}", describe(&error)))
        }
    }
}

fn forwarding(survey: &Survey, network: &Network, view: &NetworkView) -> Finding {
    let Some(bridge) = view.bridge.as_ref().filter(|_| view.forwarder.is_none()) else {
        return Finding::skipped("the forwarder container has settings of its own");
    };
    let mut needed = vec!["ipv4/ip_forward".to_owned(), format!("ipv4/conf/{bridge}/forwarding")];
    // kind asks for IPv6 even where nobody uses it.
    let frontends = survey.plan.frontends(&network.name);
    if frontends.keys().any(|front| front.family() == Family::V6) {
        needed.extend(["all", bridge].map(|link| format!("ipv6/conf/{link}/forwarding")));
    }
    let Some(disabled) = needed.iter().find(|path| sysctl(path) == Some(0)) else {
        return Finding::ok(format!("{bridge} forwards"));
    };
    let name = format!("net.{}", disabled.replace('/', "."));
    Finding::failed(
        format!("{name} is 0, so nodes and pods cannot reach an address"),
        format!("run `sudo sysctl -w {name}=1`"),
    )
}

/// Checks a network whose bridge is on this machine.
fn routes(survey: &Survey, network: &Network, bridge: &str, local: &[LocalAddress]) -> Finding {
    let nodes = survey.inventory.containers_on(&network.name).flat_map(|node| &node.addresses);
    let frontends = survey.plan.frontends(&network.name);
    for &target in nodes.chain(frontends.keys().map(|front| &front.address)) {
        let source = os::source_towards(target);
        let outgoing = local.iter().find(|entry| Some(entry.address) == source);
        let through = outgoing.map_or("nothing", |entry| &entry.interface);
        let is_on_link = network.subnets.iter().any(|subnet| subnet.contains(target));
        if is_on_link && through != bridge && source != Some(target) {
            return clash(format!("{target} is routed through {through}, not {bridge}"), network);
        }
    }
    let subnets = join(network.subnets.iter().map(|subnet| subnet.prefix), " and ");
    Finding::ok(format!("{bridge} carries {subnets}"))
}

/// Checks a network whose bridge is elsewhere.
fn overlaps(survey: &Survey, network: &Network, local: Vec<LocalAddress>) -> Finding {
    let engine = &survey.engine.info;
    // OrbStack puts the Mac on each container network.
    if engine.placement == Placement::RoutedVm
        || survey.access(&network.name).is_some_and(|access| access != Access::Tunnel)
    {
        return Finding::skipped("no alias is needed, so no network can clash with one");
    }
    let prefixes = || network.subnets.iter().map(|subnet| subnet.prefix);
    let served = survey.plan.clusters_on(&network.name).flat_map(|plan| plan.served.values());
    let published =
        Vec::from_iter(served.flat_map(|one| Vec::from_iter(one.published().addresses())));
    for LocalAddress { interface, address, network: own } in local {
        let is_alias = own == IpNet::from(address);
        // Addresses are allocated around a smaller network, unless that has appeared since.
        let clashes = prefixes().any(|prefix| own.contains(&prefix))
            || published.iter().any(|address| own.contains(address));
        if clashes && !is_alias && engine.own_container.is_none() {
            let detail = format!("this machine is on {own} through {interface}, which overlaps it");
            return clash(detail, network);
        }
    }
    Finding::ok("no network of this machine hides its addresses")
}

fn clash(detail: String, Network { name, .. }: &Network) -> Finding {
    let help = format!(
        "disconnect the VPN or remove that route; or delete the clusters, and run `docker network rm {name}` and \
         `docker network create {name} --subnet` with a range that is free"
    );
    Finding::failed(detail, help)
}

async fn provider(survey: &Survey) -> Finding {
    for (cluster, reader) in &survey.readers {
        for (name, service) in reader.store.objects().iter().flat_map(|objects| &objects.services) {
            if survey.options.settings.serves(service)
                && service.published.condition.is_some()
                && let Some(writer) = &service.status_writer
                && let Some(rival) = known_provider(OwnerKind::Service, writer)
            {
                return Finding::failed(
                    format!("{rival} also writes the status of {cluster}/{name}"),
                    "stop it and wait two minutes, or re-create the Service with `loadBalancerClass: kindlb.dev/lb`",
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
