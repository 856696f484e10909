//! systemd-resolved. It keeps its servers by interface, so kindlb makes one that carries no packet.
//!
//! That is a TUN device, which ends with this process. resolved then forgets it, also after a crash.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::libc;
use rtnetlink::LinkUnspec;

use crate::model::HostName;
use crate::os::{self, rtnl::Rtnl};

const INTERFACE: &str = "kindlb-dns";
/// resolved ignores an interface that has no address.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 107, 53);
const RESOLVECTL: &str = "/usr/bin/resolvectl";

#[derive(Default)]
pub struct SystemResolver {
    device: Option<File>,
}

impl SystemResolver {
    pub async fn route(&mut self, parents: &BTreeSet<HostName>, server: SocketAddr) -> Result<()> {
        if parents.is_empty() {
            self.device = None;
            return Ok(());
        }
        let runs = Path::new("/run/systemd/resolve").exists() && Path::new(RESOLVECTL).exists();
        ensure!(runs, "systemd-resolved does not run here");
        let rtnl = Rtnl::open()?;
        if self.device.is_none() || rtnl.link(INTERFACE).await.is_err() {
            let device = make_interface(&rtnl).await;
            self.device = Some(device.with_context(|| format!("cannot make {INTERFACE}"))?);
        }
        // The server comes last, so that it is never asked for any other name.
        let settings = [
            ("default-route", vec!["no".to_owned()]),
            ("dnssec", vec!["no".to_owned()]),
            ("dnsovertls", vec!["no".to_owned()]),
            ("domain", parents.iter().map(|parent| format!("~{parent}")).collect()),
            ("dns", vec![server.to_string()]),
        ];
        tokio::task::spawn_blocking(|| {
            settings.into_iter().try_for_each(|(setting, values)| {
                os::run(Command::new(RESOLVECTL).args([setting, INTERFACE]).args(values)).map(drop)
            })
        })
        .await?
    }

    pub async fn clear() -> Result<()> {
        Ok(())
    }
}

async fn make_interface(rtnl: &Rtnl) -> Result<File> {
    let device = File::options().read(true).write(true).open("/dev/net/tun");
    let device = device.context("cannot open /dev/net/tun")?;
    create_tun(&device)?;
    let (handle, index) = (rtnl.handle(), rtnl.link(INTERFACE).await?.index);
    handle.address().add(index, ADDRESS.into(), 32).execute().await?;
    handle.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await?;
    Ok(device)
}

#[expect(unsafe_code, reason = "wraps an OS call")]
fn create_tun(device: &File) -> nix::Result<()> {
    // SAFETY: all zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name.iter_mut().zip(INTERFACE.bytes()) {
        *place = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: the file is open, and the request outlives the call.
    let outcome = unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &raw mut request) };
    nix::errno::Errno::result(outcome).map(drop)
}
