//! A bridge with two nodes and a neighbour on it, and the host forwarder.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;

use kindlb::forward::host::HostKernel;
use kindlb::forward::{Forwarder, Role, Segment, Site};
use kindlb::model::{
    Backend, Family, Front, Frontend, ObjectName, Owner, Port, Routing, Subnet, Target,
};
use kindlb::task::Wake;

use crate::sandbox::{DEADLINE, Namespace, sh};

pub const NODE_PORT: u16 = 30_080;
pub const GATEWAY: u8 = 1;
pub const NODES: [u8; 2] = [2, 3];
pub const NEIGHBOUR: u8 = 9;
pub const VIP: u8 = 200;

pub fn address(family: Family, host: u8) -> IpAddr {
    family.either(format!("172.18.0.{host}"), format!("fc00::{host:x}")).parse().unwrap()
}

pub fn service(name: &str) -> Owner {
    Owner::service("kind", &ObjectName::new("default", name))
}

pub fn site() -> Site {
    let subnet = |family: Family| Subnet {
        prefix: family.either("172.18.0.0/16", "fc00::/64").parse().unwrap(),
        gateway: address(family, GATEWAY),
    };
    let mut site = Site::new(
        Role::Bridge,
        "br0",
        Family::BOTH.map(subnet).to_vec(),
        Family::BOTH.map(|f| address(f, GATEWAY)).to_vec(),
    );
    site.nodes = Family::BOTH
        .into_iter()
        .flat_map(|family| NODES.map(|node| (address(family, node), "kind".to_owned())))
        .collect();
    site
}

/// TCP and UDP port 80 in both families, each sent to `nodes` and then changed by `edit`.
pub fn web(nodes: &[u8], edit: impl Fn(&mut Frontend)) -> Vec<Segment> {
    let mut segment = Segment { site: site(), frontends: Default::default() };
    for (family, port) in Family::BOTH
        .into_iter()
        .flat_map(|family| [(family, Port::tcp(80)), (family, Port::udp(80))])
    {
        let backends = nodes.iter().map(|node| SocketAddr::new(address(family, *node), NODE_PORT));
        let mut frontend = Frontend::plain(&service("web"), backends);
        edit(&mut frontend);
        frontend.sources = frontend.sources.of_family(family);
        segment.frontends.insert(Front { address: address(family, VIP), port }, frontend);
    }
    vec![segment]
}

pub async fn forwarder(wake: &Wake) -> Forwarder<HostKernel> {
    Forwarder::new(HostKernel::open(wake.clone()).await.unwrap())
}

pub fn add_bridge() {
    sh("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
        echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
        ip link add br0 address 02:00:00:00:00:01 mtu 1400 type bridge; ip link set br0 alias theirs up
        ip address add 172.18.0.1/16 dev br0; ip address add fc00::1/64 dev br0 nodad");
}

pub struct Bridge {
    pub nodes: [Namespace; 2],
    pub neighbour: Namespace,
}

impl Bridge {
    /// Each node answers on its node port with its number and the client's address.
    pub fn new() -> Self {
        add_bridge();
        let bridge = Self { nodes: NODES.map(plug), neighbour: plug(NEIGHBOUR) };
        for (node, number) in bridge.nodes.iter().zip(NODES) {
            node.run(|| serve(("::".parse::<IpAddr>().unwrap(), NODE_PORT).into(), number));
        }
        bridge
    }
}

fn plug(host: u8) -> Namespace {
    let machine = Namespace::new();
    sh(&format!(
        "ip link add veth{host} mtu 1400 type veth peer name eth0 mtu 1400 netns {}; ip link set veth{host} master br0 up",
        machine.path()
    ));
    machine.run(|| {
        sh(&format!(
            "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set eth0 up
             ip address add 172.18.0.{host}/16 dev eth0; ip address add fc00::{host:x}/64 dev eth0"
        ))
    });
    machine
}

pub fn serve(on: SocketAddr, number: u8) {
    let answer = move |client: SocketAddr| format!("{number} {}", client.ip().to_canonical());
    let (tcp, udp) = (TcpListener::bind(on).unwrap(), UdpSocket::bind(on).unwrap());
    thread::spawn(move || {
        while let Ok((mut stream, client)) = tcp.accept() {
            thread::spawn(move || {
                stream
                    .read_to_end(&mut Vec::new())
                    .and_then(|_| stream.write_all(answer(client).as_bytes()))
            });
        }
    });
    thread::spawn(move || {
        while let Ok((_, client)) = udp.recv_from(&mut [0; 16]) {
            udp.send_to(answer(client).as_bytes(), client).ok();
        }
    });
}

/// The node that answered, and the client's address as it saw it.
pub type Answer = (u8, IpAddr);

pub fn parse(answer: &[u8]) -> Answer {
    let (node, client) = str::from_utf8(answer).unwrap().split_once(' ').unwrap();
    (node.parse().unwrap(), client.parse().unwrap())
}

pub fn connect(family: Family, port: u16) -> io::Result<TcpStream> {
    TcpStream::connect_timeout(&(address(family, VIP), port).into(), DEADLINE)
}

pub fn finish(mut stream: TcpStream) -> Answer {
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    parse(&answer)
}

#[track_caller]
pub fn ask_tcp(family: Family) -> Answer {
    finish(connect(family, 80).unwrap())
}

pub fn udp_client(family: Family, port: u16) -> UdpSocket {
    let socket = UdpSocket::bind((family.unspecified(), 0)).unwrap();
    socket.connect((address(family, VIP), port)).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket
}

pub fn ask_udp(socket: &UdpSocket) -> io::Result<Answer> {
    socket.send(b"?").expect("a sender is never told that it lacks permission");
    let mut answer = [0; 64];
    socket.recv(&mut answer).map(|length| parse(&answer[..length]))
}

/// Everything that the forwarder may touch.
pub fn snapshot() -> String {
    sh("nft list ruleset; ip -4 rule; ip -6 rule; ip -6 neighbour show proxy
        ip route show table all proto 107; ip -details link | grep -oE 'alias .*|hairpin \\w+'
        cd /proc/sys/net; cat ipv4/conf/br0/accept_local ipv4/conf/br0/src_valid_mark ipv6/conf/br0/proxy_ndp ipv6/neigh/br0/proxy_delay")
}

pub fn passthrough(frontend: &mut Frontend) {
    let routed = |backend: &Backend| Backend::Routed { node: backend.next_hop() };
    frontend.target = Target::to(frontend.backends().iter().map(routed));
    frontend.routing = Routing::TO_NODES;
}

/// As kube-proxy would, without answering ARP for it.
pub fn let_nodes_take_the_address(bridge: &Bridge) {
    let capture =
        "add table inet node; add chain inet node vip { type nat hook prerouting priority 0; };
                   add rule inet node vip meta l4proto { tcp, udp } th dport 80 redirect to 30080";
    for node in &bridge.nodes {
        node.run(|| sh(&format!("nft '{capture}'")));
    }
}

/// With such a rule the kernel tracks connections before kindlb has any rules.
pub fn masquerade_as_docker_does() {
    sh("nft 'add table inet docker; add chain inet docker out { type nat hook postrouting priority 100; };
        add rule inet docker out oifname eth0 masquerade'");
}

pub trait EditFrontends {
    fn edit(&mut self, edit: impl FnMut(&Front, &mut Frontend));
}

impl EditFrontends for kindlb::model::Frontends {
    fn edit(&mut self, mut edit: impl FnMut(&Front, &mut Frontend)) {
        for (front, mut frontend) in self.clone() {
            edit(&front, &mut frontend);
            self.insert(front, frontend);
        }
    }
}
