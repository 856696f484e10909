//! What differs between operating systems, except for aliases and nftables.

mod files;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod native;
mod process;
#[cfg(target_os = "linux")]
pub mod rtnl;
#[cfg(windows)]
mod session_end;

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;

pub use self::files::{remove_file, replace_file};
pub use self::native::*;
pub use self::process::{describe_process, is_suspended, managed_restart, run};
use crate::model::Family;

/// Only on Linux can the engine's containers be on this machine's own kernel.
pub const CAN_SHARE_KERNEL: bool = cfg!(target_os = "linux");

/// The person who ran kindlb, also through sudo.
#[derive(Clone, Debug, Default)]
pub struct User {
    pub home: PathBuf,
    pub runtime_folder: Option<PathBuf>,
}

/// An address of one of this machine's interfaces.
pub struct LocalAddress {
    pub interface: String,
    pub address: IpAddr,
    /// The on-link network of that address.
    pub network: IpNet,
}

impl LocalAddress {
    /// macOS reports prefix 0 for an address without a mask, and a loopback interface has no on-link
    /// network. In both cases `network` is the single address.
    pub fn new(interface: &str, address: IpAddr, prefix: u8) -> Self {
        let is_loopback =
            matches!(interface, "lo" | "lo0") || interface.starts_with("Loopback Pseudo-Interface");
        let network = IpNet::new(address, prefix).ok().filter(|_| prefix > 0 && !is_loopback);
        let network = network.unwrap_or(address.into()).trunc();
        Self { interface: interface.to_owned(), address, network }
    }
}

pub fn local_addresses() -> std::io::Result<Vec<LocalAddress>> {
    let convert = |entry: if_addrs::Interface| {
        let prefix = match &entry.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        LocalAddress::new(&entry.name, entry.ip(), prefix)
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().map(convert).collect())
}

/// Listing the interfaces costs more than serving a connection, so the list is cached briefly.
pub fn is_own_address(address: IpAddr) -> bool {
    static LISTED: Mutex<Option<(Instant, Vec<IpAddr>)>> = Mutex::new(None);
    let mut listed = LISTED.lock().unwrap_or_else(PoisonError::into_inner);
    listed.take_if(|(time, _)| time.elapsed() > Duration::from_millis(250));
    let list = || local_addresses().into_iter().flatten().map(|own| own.address).collect();
    listed.get_or_insert_with(|| (Instant::now(), list())).1.contains(&address)
}

pub fn tcp_socket(family: Family) -> std::io::Result<TcpSocket> {
    if family == Family::V4 { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}

/// Accepts the next client. Pauses after an error, because EMFILE repeats until a descriptor is free.
pub async fn accept(listener: &TcpListener, log_prefix: &str) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                tracing::debug!("{log_prefix}cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

/// glibc keeps freed memory in the middle of its heaps, which adds up after thousands of routes.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "wraps an OS call")]
pub fn return_free_memory() {
    // SAFETY: it takes no pointer, and locks each heap while it works on it.
    unsafe { nix::libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn return_free_memory() {}

/// Returns the full path of one of Windows's own programs or files.
pub fn in_system32(file: &str) -> PathBuf {
    let windows = std::env::var_os("SystemRoot").unwrap_or(r"C:\Windows".into());
    PathBuf::from(windows).join("System32").join(file)
}

/// Returns the kernel's ephemeral port range, on Linux only.
pub fn ephemeral_ports() -> Option<std::ops::RangeInclusive<u16>> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut ends = text.split_whitespace().map(str::parse);
    Some(ends.next()?.ok()?..=ends.next()?.ok()?)
}

/// Returns the source address of a connection from here to `target`, without sending a packet.
pub fn source_towards(target: IpAddr) -> Option<IpAddr> {
    let socket = std::net::UdpSocket::bind((Family::of(target).unspecified(), 0)).ok()?;
    socket.connect((target, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Tells whether `target` has a route whose prefix is at least this long. A wider route is the
/// default one or a VPN's, and a packet for a container must not be sent out there.
pub async fn has_route_within(target: IpAddr, prefix: u8) -> bool {
    #[cfg(target_os = "linux")]
    let found = rtnl::route_prefix(target).await;
    #[cfg(not(target_os = "linux"))]
    let found = route_manager::RouteManager::new()
        .and_then(|mut routes| routes.find_route(&target))
        .ok()
        .flatten()
        .map(|route| route.prefix());
    found.is_some_and(|found| found >= prefix)
}

/// `setns` and `unshare` move the calling thread, so work that calls them runs on a throwaway one.
/// That thread is in the caller's runtime, if there is one.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> std::io::Result<T> {
    let runtime = Handle::try_current();
    let in_runtime = || {
        let _entered = runtime.as_ref().map(Handle::enter);
        work()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, in_runtime)?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Runs `work` in a network namespace.
#[cfg(target_os = "linux")]
pub fn in_network_namespace<T: Send>(
    namespace: &File,
    work: impl FnOnce() -> std::io::Result<T> + Send,
) -> std::io::Result<T> {
    on_own_thread(|| {
        nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET)?;
        work()
    })?
}

#[cfg(not(target_os = "linux"))]
pub fn in_network_namespace<T>(
    _: &File,
    _: impl FnOnce() -> std::io::Result<T>,
) -> std::io::Result<T> {
    Err(std::io::ErrorKind::Unsupported.into())
}
