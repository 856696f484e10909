//! Our policy rules, which are kept ahead of other programs' rules.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::route::RouteProtocol;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use nix::libc::{EEXIST, ENOENT};
use rtnetlink::IpVersion;

use crate::forward::routing::{self, Route, Verb};
use crate::forward::{MARK_MASK, Mark};
use crate::model::Family;
use crate::os::rtnl::{self, Rtnl, address_family};

/// Tells whether a route, a rule or a neighbour entry was added by kindlb.
pub fn is_ours(protocol: RouteProtocol) -> bool {
    u8::from(protocol) == routing::PROTOCOL
}

/// A policy rule, as the kernel has it.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    pub is_ours: bool,
    pub mark: Option<Mark>,
    priority: u32,
}

pub async fn list(family: Family) -> Result<Vec<Listed>> {
    let parse = |message: RuleMessage| {
        let mut rule = Listed::default();
        for attribute in message.attributes {
            match attribute {
                RuleAttribute::Priority(priority) => rule.priority = priority,
                RuleAttribute::Table(table) => rule.mark = routing::mark_of(table),
                RuleAttribute::Protocol(protocol) => rule.is_ours = is_ours(protocol),
                _ => {}
            }
        }
        rule
    };
    let version = family.either(IpVersion::V4, IpVersion::V6);
    let listed = rtnl::dump(|handle| handle.rule().get(version).execute().map_ok(parse));
    listed.await.context("cannot list the policy rules")
}

/// Adds or removes the rules for `marks`. Adding a rule that exists moves it to where it belongs now.
///
/// The rule without a mark would also match marked packets if it came first. So it is added last and
/// deleted first.
pub async fn change(
    rtnl: &Rtnl,
    verb: Verb,
    family: Family,
    marks: &BTreeSet<Option<Mark>>,
) -> Result<()> {
    let (mut ours, others): (Vec<_>, Vec<_>) =
        list(family).await?.into_iter().partition(|rule| rule.is_ours);
    ours.retain(|rule| marks.contains(&rule.mark));
    if verb == Verb::Add {
        let others: Vec<u32> = others.iter().map(|rule| rule.priority).collect();
        for &mark in marks.iter().rev() {
            let priority = routing::priority_of(mark, &others);
            let request = Request::NewRule(message(family, mark, priority));
            let added = rtnl.request(request, NLM_F_CREATE | NLM_F_EXCL, &[EEXIST]).await;
            added.with_context(|| format!("cannot add `{}`", Route::Policy { family, mark }))?;
            ours.retain(|rule| (rule.mark, rule.priority) != (mark, priority));
        }
    }
    ours.sort();
    let mut outcome = Ok(());
    for rule in ours {
        let request = Request::DelRule(message(family, rule.mark, rule.priority));
        outcome = outcome.and(rtnl.request(request, 0, &[ENOENT]).await);
    }
    outcome.context("cannot remove a policy rule")
}

fn message(family: Family, mark: Option<Mark>, priority: u32) -> RuleMessage {
    let mut message = RuleMessage::default();
    message.header.family = address_family(family);
    message.header.action = RuleAction::ToTable;
    message.attributes = vec![
        RuleAttribute::Priority(priority),
        RuleAttribute::Table(routing::table_of(mark)),
        RuleAttribute::Protocol(routing::PROTOCOL.into()),
    ];
    if let Some(mark) = mark {
        message.attributes.push(RuleAttribute::FwMark(mark.bits()));
        message.attributes.push(RuleAttribute::FwMask(MARK_MASK));
    }
    message
}
