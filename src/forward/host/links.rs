//! Settings of the kind bridge and its ports, and the record of what they were.
//!
//! The record is a suffix of the link's alias, such as `[kindlb: proxy_ndp=0 proxy_delay=80]`. It
//! survives a crash and a flushed ruleset, and goes when the link does. This is a stored format.

use std::collections::BTreeMap;
use std::{fs, io};

use anyhow::{Context, Result};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::LinkMessage;
use nix::libc::{ENODEV, EOPNOTSUPP};
use rtnetlink::{LinkBridgePort, LinkUnspec};
use strum::{Display, EnumString};

use crate::error::failure;
use crate::forward::LinkNeeds;
use crate::model::text::join;
use crate::os::rtnl::{self, Link, Rtnl};

const RECORD_START: &str = "[kindlb: ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
enum Setting {
    /// With bridge-nf-call-iptables on, a connection sent back to its own node is bridged, not routed.
    Hairpin,
    /// Passthrough replies arrive with one of our own addresses as their source.
    AcceptLocal,
    /// Only a reply's mark leads back to its pod, and by default the reverse path filter ignores that.
    SrcValidMark,
    ProxyNdp,
    /// By default the answer to a neighbour solicitation waits for up to 800 ms.
    ProxyDelay,
    /// By default a link answers ARP for the addresses of every other link too.
    ArpIgnore,
}

type Values = BTreeMap<Setting, u32>;

impl Setting {
    fn sysctl(self, link: &str) -> Option<String> {
        let folder = match self {
            Self::Hairpin => return None,
            Self::AcceptLocal | Self::SrcValidMark | Self::ArpIgnore => "ipv4/conf",
            Self::ProxyNdp => "ipv6/conf",
            Self::ProxyDelay => "ipv6/neigh",
        };
        Some(format!("/proc/sys/net/{folder}/{link}/{self}"))
    }

    fn read(self, link: &Link) -> io::Result<u32> {
        match self.sysctl(&link.name) {
            Some(path) => fs::read_to_string(path)?.trim().parse().map_err(io::Error::other),
            None => Ok(link.hairpin.into()),
        }
    }

    async fn write(self, rtnl: &Rtnl, link: &Link, value: u32) -> io::Result<()> {
        match self.sysctl(&link.name) {
            Some(path) => fs::write(path, value.to_string()),
            None => change(rtnl, LinkBridgePort::new(link.index).hairpin(value != 0).build()).await,
        }
    }
}

/// Fails if the bridge's sysctls are read-only, as they are in a container.
pub fn check_bridge(bridge: &str) -> Result<()> {
    let path = Setting::AcceptLocal.sysctl(bridge).unwrap_or_default();
    fs::OpenOptions::new().write(true).open(&path).map(drop).map_err(|error| {
        failure(
            format!("cannot change the settings of {bridge} in {path}: {error}"),
            "run `sudo kindlb` outside a container, or `kindlb --forwarder container`",
        )
    })
}

pub async fn configure(rtnl: &Rtnl, bridges: &BTreeMap<&str, LinkNeeds>) -> Result<()> {
    let links = rtnl::links().await?;
    let is_served =
        |link: &&Link| matches!(bridges.get(&*link.name), Some(LinkNeeds::Forwarding { .. }));
    let served: Vec<u32> = links.iter().filter(is_served).map(|link| link.index).collect();
    let mut outcome = Ok(());
    for link in &links {
        let mut wanted = Values::new();
        if link.bridge.is_some_and(|bridge| served.contains(&bridge)) {
            wanted.insert(Setting::Hairpin, 1);
        }
        match bridges.get(&*link.name) {
            Some(&LinkNeeds::Forwarding { ipv6, routing, .. }) => {
                wanted.extend(routing.to_nodes.then_some((Setting::AcceptLocal, 1)));
                wanted.extend(routing.to_pods.then_some((Setting::SrcValidMark, 1)));
                let proxying = [(Setting::ProxyNdp, 1), (Setting::ProxyDelay, 0)];
                wanted.extend(proxying.into_iter().filter(|_| ipv6));
            }
            Some(LinkNeeds::HidingAliases) => drop(wanted.insert(Setting::ArpIgnore, 1)),
            None => {}
        }
        let what = || format!("cannot change the settings of {}", link.name);
        outcome = outcome.and(configure_link(rtnl, link, &wanted).await.with_context(what));
    }
    outcome
}

async fn configure_link(rtnl: &Rtnl, link: &Link, wanted: &Values) -> io::Result<()> {
    let (own_alias, recorded) = parse_alias(&link.alias);
    let mut original = recorded.clone();
    let mut writes = Vec::new();
    for (&setting, &value) in wanted {
        let current = setting.read(link)?;
        if current != value {
            original.entry(setting).or_insert(current);
            writes.push((setting, value));
        }
    }
    let record = |values: &Values| {
        let alias = format_alias(own_alias, values);
        change(rtnl, LinkUnspec::new_with_index(link.index).alias(alias).build())
    };
    if original != recorded {
        record(&original).await?;
    }
    let (kept, restored): (Values, Values) =
        original.iter().partition(|(setting, _)| wanted.contains_key(setting));
    for (setting, value) in writes.into_iter().chain(restored) {
        setting.write(rtnl, link, value).await?;
    }
    if kept != original {
        record(&kept).await?;
    }
    Ok(())
}

async fn change(rtnl: &Rtnl, message: LinkMessage) -> io::Result<()> {
    // A container may stop, and its port leave the bridge, at any moment.
    rtnl.request(RouteNetlinkMessage::NewLink(message), 0, &[ENODEV, EOPNOTSUPP]).await
}

fn parse_alias(alias: &str) -> (&str, Values) {
    let Some((own, record)) = alias.rsplit_once(RECORD_START) else {
        return (alias, Values::new());
    };
    let values = record.trim_end_matches(']').split(' ').filter_map(|pair| {
        let (name, value) = pair.split_once('=')?;
        Some((name.parse().ok()?, value.parse().ok()?))
    });
    (own, values.collect())
}

fn format_alias(own: &str, values: &Values) -> String {
    if values.is_empty() {
        return own.to_owned();
    }
    let pairs = values.iter().map(|(setting, value)| format!("{setting}={value}"));
    format!("{own}{RECORD_START}{}]", join(pairs, " "))
}
