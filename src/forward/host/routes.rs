//! Routes and proxy neighbours over netlink.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteScope, RouteType,
};
use nix::libc::{ENODEV, ENOENT, ESRCH};

use super::policy::{self, is_ours};
use crate::forward::routing::{self, Route, Verb};
use crate::model::Family;
use crate::os::rtnl::{self, Link, Rtnl, address_family};

/// Continues after an error, so that one bad route blocks no other. Returns the first error.
///
/// `routes` are in their sort order, or its reverse for a removal. So a policy rule is added after the
/// routes that it leads to, and before the address that needs it.
pub async fn change(rtnl: &Rtnl, verb: Verb, routes: &[&Route]) -> Result<()> {
    if routes.is_empty() {
        return Ok(());
    }
    let (links, mut outcome) = (rtnl::links().await?, Ok(()));
    let mark_of = |route: &&Route| match route {
        Route::Policy { mark, .. } => Some(*mark),
        _ => None,
    };
    // The policy rules of a family are changed together, because their order matters.
    let policy_family = |route: &&Route| mark_of(route).map(|_| route.family());
    for group in routes.chunk_by(|a, b| policy_family(a) == policy_family(b)) {
        if let Some(family) = policy_family(&group[0]) {
            let marks = group.iter().filter_map(mark_of).collect();
            outcome = outcome.and(policy::change(rtnl, verb, family, &marks).await);
        } else {
            for route in group {
                outcome = outcome.and(change_route(rtnl, route, &links, verb).await);
            }
        }
    }
    outcome
}

async fn change_route(rtnl: &Rtnl, route: &Route, links: &[Link], verb: Verb) -> Result<()> {
    // A link that is gone took its routes with it, and its network is about to go too.
    let Some(request) = request(route, links, verb) else { return Ok(()) };
    let (action, flags, harmless) = match verb {
        Verb::Add => ("add", NLM_F_CREATE | NLM_F_REPLACE, &[][..]),
        Verb::Remove => ("remove", 0, &[ENOENT, ESRCH, ENODEV][..]),
    };
    let sent = rtnl.request(request, flags, harmless).await;
    sent.with_context(|| format!("cannot {action} `{route}`"))
}

fn request(route: &Route, links: &[Link], verb: Verb) -> Option<Request> {
    let link = |name: &str| links.iter().find(|link| link.name == name);
    let adding = verb == Verb::Add;
    let as_route = if adding { Request::NewRoute } else { Request::DelRoute };
    Some(match route {
        Route::Local { address, table, interface, source } => {
            let link = link(interface)?;
            let mut message = route_to((*address).into(), *table, link);
            (message.header.kind, message.header.scope) = (RouteType::Local, RouteScope::Host);
            let attributes = &mut message.attributes;
            attributes.extend(source.map(|source| RouteAttribute::PrefSource(source.into())));
            // Without the link's MTU this machine offers the loopback's MSS, and large uploads hang.
            let mtu = RouteAttribute::Metrics(vec![RouteMetric::Mtu(link.mtu)]);
            attributes.extend(adding.then_some(mtu));
            as_route(message)
        }
        Route::Via { range, mark, node, interface } => {
            let mut message = route_to(*range, routing::table_of(Some(*mark)), link(interface)?);
            message.header.kind = RouteType::Unicast;
            message.attributes.push(RouteAttribute::Gateway((*node).into()));
            as_route(message)
        }
        Route::Neighbour { address: IpAddr::V6(address), interface } => {
            let mut message = NeighbourMessage::default();
            message.header.family = address_family(Family::V6);
            message.header.ifindex = link(interface)?.index;
            (message.header.state, message.header.flags) =
                (NeighbourState::Permanent, NeighbourFlags::Proxy);
            message.attributes = vec![
                NeighbourAttribute::Destination(NeighbourAddress::Inet6(*address)),
                NeighbourAttribute::Protocol(routing::PROTOCOL.into()),
            ];
            (if adding { Request::NewNeighbour } else { Request::DelNeighbour })(message)
        }
        Route::Neighbour { .. } | Route::Policy { .. } => return None,
    })
}

fn route_to(range: IpNet, table: u32, link: &Link) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header.address_family = address_family(Family::of(range.addr()));
    message.header.destination_prefix_length = range.prefix_len();
    message.header.protocol = routing::PROTOCOL.into();
    message.attributes = vec![
        RouteAttribute::Table(table),
        RouteAttribute::Destination(range.addr().into()),
        RouteAttribute::Oif(link.index),
    ];
    message
}

/// Returns the routes that any kindlb has in this network namespace. Asking needs no privilege.
pub async fn installed_routes() -> Result<BTreeSet<Route>> {
    let links = rtnl::links().await?;
    let name =
        |index: u32| links.iter().find(|link| link.index == index).map(|link| link.name.clone());
    let mut found = BTreeSet::new();

    let routes = rtnl::dump(|handle| {
        let all = handle.route().get(RouteMessage::default()).execute();
        all.try_filter(|message| std::future::ready(is_ours(message.header.protocol)))
    });
    found.extend(routes.await?.into_iter().filter_map(|message| parse_route(message, name)));
    for family in Family::BOTH {
        // A kernel without policy routing for the family answers with an error, and has none of ours.
        let rules = policy::list(family).await.unwrap_or_default();
        let ours = rules.iter().filter(|rule| rule.is_ours);
        found.extend(ours.map(|rule| Route::Policy { family, mark: rule.mark }));
    }
    let proxies = rtnl::dump(|handle| handle.neighbours().get().proxies().execute()).await?;
    let stamp = NeighbourAttribute::Protocol(routing::PROTOCOL.into());
    for message in proxies.iter().filter(|message| message.attributes.contains(&stamp)) {
        for attribute in &message.attributes {
            if let NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)) = attribute
                && let Some(interface) = name(message.header.ifindex)
            {
                found.insert(Route::Neighbour { address: (*address).into(), interface });
            }
        }
    }
    Ok(found)
}

fn parse_route(message: RouteMessage, name: impl Fn(u32) -> Option<String>) -> Option<Route> {
    let ip = |address| match address {
        RouteAddress::Inet(address) => Some(IpAddr::V4(address)),
        RouteAddress::Inet6(address) => Some(IpAddr::V6(address)),
        _ => None,
    };
    let (mut address, mut source, mut node, mut interface, mut table) = (None, None, None, None, 0);
    for attribute in message.attributes {
        match attribute {
            RouteAttribute::Destination(value) => address = ip(value),
            RouteAttribute::PrefSource(value) => source = ip(value),
            RouteAttribute::Gateway(value) => node = ip(value),
            RouteAttribute::Oif(index) => interface = name(index),
            RouteAttribute::Table(value) => table = value,
            _ => {}
        }
    }
    let (address, interface) = (address?, interface?);
    Some(match message.header.kind {
        RouteType::Local => Route::Local { address, table, interface, source },
        _ => {
            let range = IpNet::new(address, message.header.destination_prefix_length).ok()?;
            Route::Via { range, mark: routing::mark_of(table)?, node: node?, interface }
        }
    })
}
