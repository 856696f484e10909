//! Measures the planner or a forwarder alone, for `scripts/bench growth`, which gives it a lab.
//!
//! Usage: kindlb-growth planner|host|container SERVICES, or kindlb-growth ports PORTS.
//! It prints `[measure, unit, value]` lists.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use kindlb::engine::{Engine, HelperRole, HelperSpec, InventoryWatch};
use kindlb::forward::CONTAINER_INTERFACE;
use kindlb::forward::container::ContainerKernel;
use kindlb::forward::host::HostKernel;
use kindlb::forward::{Forwarder, Kernel, Role, Segment, Site};
use kindlb::model::*;
use kindlb::plan::{Inputs, Planner, Settings};
use kindlb::task::Wake;

type Figure = (&'static str, &'static str, f64);

const REPEATS: u16 = 9;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [subject, count] = arguments.as_slice() else { bail!("run it through scripts/bench") };
    let (count, before) = (count.parse()?, peak_megabytes()?);
    let mut figures = match subject.as_str() {
        "planner" => planner(count)?,
        "host" => host(count, 0).await?,
        "ports" => host(1, count.try_into()?).await?,
        "container" => container(count).await?,
        other => bail!("cannot measure {other}"),
    };
    figures.push(("peak memory", "MB", peak_megabytes()? - before));
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}

fn planner(count: u32) -> Result<Vec<Figure>> {
    let (mut world, mut planner) = (World::new(&invented_network()?, count)?, Planner::default());
    let start = Instant::now();
    world.plan(&mut planner);
    let (loading, mut times, mut planned) = (milliseconds(start), Vec::new(), Vec::new());
    for number in 0..REPEATS {
        let name = ObjectName::new("default", &format!("web-{number}"));
        let service = world.objects.services.get_mut(&name).context("too few Services")?;
        Arc::make_mut(service).affinity = Some(60);
        let start = Instant::now();
        planned.push(world.plan(&mut planner) as f64);
        times.push(milliseconds(start));
    }
    Ok(vec![
        ("the first plan", "ms", loading),
        ("one edit", "ms", median(times)),
        ("owners planned for one edit", "owners", median(planned)),
    ])
}

async fn host(count: u32, ports: u16) -> Result<Vec<Figure>> {
    let links = Command::new("ip").args(["-oneline", "link"]).output()?.stdout;
    ensure!(String::from_utf8(links)?.lines().count() == 1, "it needs an empty network namespace");
    for command in ["link add kind up type bridge", "address add 172.18.0.1/16 dev kind"] {
        ensure!(Command::new("ip").args(command.split(' ')).status()?.success(), "ip {command}");
    }
    let network = invented_network()?;
    let gateways = network.subnets.iter().map(|subnet| subnet.gateway).collect();
    let site = Site::new(Role::Bridge, "kind", network.subnets.clone(), gateways);
    let mut frontends = frontends(&network, count)?;
    frontends.extend(relay_range(&frontends, ports)?);
    forward(Forwarder::new(HostKernel::open(Wake::default()).await?), Segment { site, frontends })
        .await
}

/// Returns a further Service with so many UDP ports, as a TURN server has, on the nodes of the first.
fn relay_range(others: &Frontends, ports: u16) -> Result<Frontends> {
    let first = others.values().next().context("no Services")?;
    let owner = Owner::service("kind", &ObjectName::new("default", "turn"));
    let frontend = |number| {
        let front = Front { address: [172, 18, 255, 254].into(), port: Port::udp(number) };
        let nodes =
            first.backends().iter().map(|backend| SocketAddr::new(backend.next_hop(), number));
        (front, Frontend::plain(&owner, nodes))
    };
    Ok((1..=ports).map(frontend).collect())
}

async fn container(count: u32) -> Result<Vec<Figure>> {
    let (engine, wake) = (Engine::discover().await?, Wake::default());
    let watch = InventoryWatch::start(engine.clone(), ClusterFilter::default(), wake.clone());
    let inventory = watch.await?.latest();
    let network = inventory.networks.get("kind").context("there is no cluster")?.clone();
    let image = inventory.node_images("kind").into_iter().next().context("there is no node")?;
    let (role, portmaps) = (HelperRole::Forwarder, Vec::new());
    let spec = HelperSpec {
        role,
        network: network.clone(),
        inventory,
        image,
        portmaps,
        spare_addresses: Vec::new(),
    };
    let helper = engine.start_helper(spec).await?;
    let figures = async {
        let kernel = ContainerKernel::attach(&engine, helper.clone(), wake).await?;
        let own = helper.addresses.clone();
        let site = Site::new(Role::Container, CONTAINER_INTERFACE, network.subnets.clone(), own);
        let segment = Segment { site, frontends: frontends(&network, count)? };
        forward(Forwarder::new(kernel), segment).await
    };
    let figures = figures.await;
    engine.remove_container(&helper.id).await.and(figures)
}

fn frontends(network: &Network, count: u32) -> Result<Frontends> {
    let mut planner = Planner::default();
    World::new(network, count)?.plan(&mut planner);
    let frontends = planner.plan().frontends(&network.name);
    ensure!(frontends.len() == count as usize, "only {} have an address", frontends.len());
    Ok(frontends)
}

async fn forward(
    mut forwarder: Forwarder<impl Kernel>,
    mut segment: Segment,
) -> Result<Vec<Figure>> {
    let start = Instant::now();
    forwarder.apply(vec![segment.clone()]).await?;
    let (loading, mut changes) = (milliseconds(start), Vec::new());
    for port in 1..=REPEATS {
        let (front, mut frontend) = segment.frontends.get_min().context("no Services")?.clone();
        let mut backends = frontend.backends().to_vec();
        let first = backends.first_mut().context("no backends")?;
        *first = Backend::Dnat(SocketAddr::new(first.next_hop(), port));
        frontend.target = Target::to(backends);
        segment.frontends.insert(front, frontend);
        let start = Instant::now();
        forwarder.apply(vec![segment.clone()]).await?;
        changes.push(milliseconds(start));
    }
    let start = Instant::now();
    ensure!(forwarder.read_back().await? == segment.frontends, "the kernel holds something else");
    Ok(vec![
        ("loading", "ms", loading),
        ("one change", "ms", median(changes)),
        ("reading back", "ms", milliseconds(start)),
    ])
}

/// A cluster with three healthy nodes, and Services that have one port and one pod.
struct World {
    settings: Settings,
    inventory: Inventory,
    objects: Objects,
    observations: Observations,
}

impl World {
    fn new(network: &Network, count: u32) -> Result<Self> {
        let subnet = network.subnets.iter().find(|subnet| subnet.family() == Family::V4);
        let prefix = subnet.context("no IPv4 subnet")?.prefix;
        let (mut objects, mut observations) = (Objects::default(), Observations::default());
        let mut cluster =
            Cluster { name: "big".into(), network: network.name.clone(), ..Default::default() };
        for address in prefix.hosts().skip(100).take(3) {
            let (name, addresses): (String, Vec<IpAddr>) = (address.to_string(), vec![address]);
            let node = Node { addresses: addresses.clone(), ..Default::default() };
            objects.nodes.insert(name.clone(), node);
            cluster.nodes.push(Container { name, addresses, ..Default::default() });
            observations
                .probes
                .insert(Probe::Health(SocketAddr::new(address, 10256)), ProbeResult::Up);
        }
        for number in 0..count {
            let name = ObjectName::new("default", &format!("web-{number}"));
            let node_port = Some(u16::try_from(30_000 + number)?);
            let service = Service {
                uid: format!("{number:036}"),
                is_load_balancer: true,
                families: vec![Family::V4],
                ports: vec![ServicePort {
                    name: String::new(),
                    port: Port::tcp(80),
                    node_port,
                    app_protocol: None,
                }],
                ..Default::default()
            };
            let pod = Endpoint { address: "10.244.0.9".into(), ..Default::default() };
            let ports = vec![(String::new(), Port::tcp(8080))];
            let slice = Slice {
                family: Some(Family::V4),
                ports,
                endpoints: vec![pod],
                unready: Vec::new(),
            };
            objects.slices.insert((name.clone(), "slice".into()), slice.into());
            objects.services.insert(name, service.into());
        }
        // The default pool is too small.
        let upper_half = prefix.subnets(prefix.prefix_len() + 1)?.last().context("no pool")?;
        let pool = upper_half.to_string().parse().map_err(anyhow::Error::msg)?;
        let inventory = Inventory {
            clusters: [(cluster.name.clone(), cluster)].into(),
            networks: [(network.name.clone(), network.clone())].into(),
            ..Default::default()
        };
        let settings = Settings { pools: vec![pool], ..Default::default() };
        Ok(Self { settings, inventory, objects, observations })
    }

    /// Returns how many Services were planned anew.
    fn plan(&self, planner: &mut Planner) -> usize {
        let inputs = Inputs {
            settings: &self.settings,
            inventory: &self.inventory,
            forwarding: &BTreeMap::new(),
            objects: [("big", &self.objects)].into(),
            observations: &self.observations,
            now: Instant::now(),
        };
        planner.update(&inputs).objects
    }
}

fn invented_network() -> Result<Network> {
    let subnet = Subnet { prefix: "172.18.0.0/16".parse()?, gateway: "172.18.0.1".parse()? };
    Ok(Network { name: "kind".into(), subnets: vec![subnet], ..Default::default() })
}

fn milliseconds(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn peak_megabytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    Ok(line.context("no VmHWM")?.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}
