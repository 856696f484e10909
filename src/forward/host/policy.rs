//! Our policy rules, which are kept ahead of other programs' rules.

use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::route::RouteProtocol;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use nix::libc::{EEXIST, ENOENT};
use rtnetlink::IpVersion;

use crate::forward::routing::{self, Route};
use crate::forward::{MARK_MASK, Mark};
use crate::model::Family;
use crate::os::rtnl::{self, Rtnl, address_family};

/// Tells whether a route, a rule or a neighbour entry was added by kindlb.
pub fn is_ours(protocol: RouteProtocol) -> bool {
    u8::from(protocol) == routing::PROTOCOL
}

/// The policy rules of one family, as the kernel has them.
pub struct Policies {
    family: Family,
    /// The mark and priority of each of our rules.
    ours: Vec<(Option<Mark>, u32)>,
    /// The priorities of other programs' rules.
    others: Vec<u32>,
}

impl Policies {
    pub async fn read(family: Family) -> Result<Self> {
        let version = family.either(IpVersion::V4, IpVersion::V6);
        let listed = rtnl::dump(|handle| handle.rule().get(version).execute()).await;
        let mut policies = Self { family, ours: Vec::new(), others: Vec::new() };
        for message in listed.context("cannot list the policy rules")? {
            let (mut priority, mut table, mut is_own) = (0, 0, false);
            for attribute in message.attributes {
                match attribute {
                    RuleAttribute::Priority(value) => priority = value,
                    RuleAttribute::Table(value) => table = value,
                    RuleAttribute::Protocol(protocol) => is_own = is_ours(protocol),
                    _ => {}
                }
            }
            if is_own {
                policies.ours.push((routing::mark_of(table), priority));
            } else {
                policies.others.push(priority);
            }
        }
        Ok(policies)
    }

    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.ours.iter().map(|(mark, _)| Route::Policy { family: self.family, mark: *mark })
    }

    /// Adds the rules for `marks`, or moves them to where they belong now.
    ///
    /// The rule without a mark would also match marked packets if it came first. So it is added last and
    /// deleted first.
    pub async fn place(&self, rtnl: &Rtnl, mut marks: Vec<Option<Mark>>) -> Result<()> {
        let priority_for = |mark: Option<Mark>| routing::priority_of(mark, &self.others);
        marks.sort();
        for &mark in marks.iter().rev() {
            let request = Request::NewRule(self.message(mark, priority_for(mark)));
            let added = rtnl.request(request, NLM_F_CREATE | NLM_F_EXCL, &[EEXIST]).await;
            added.with_context(|| {
                format!("cannot add `{}`", Route::Policy { family: self.family, mark })
            })?;
        }
        self.delete(rtnl, |mark, priority| marks.contains(&mark) && priority != priority_for(mark))
            .await
    }

    pub async fn remove(&self, rtnl: &Rtnl, marks: &[Option<Mark>]) -> Result<()> {
        self.delete(rtnl, |mark, _| marks.contains(&mark)).await
    }

    async fn delete(&self, rtnl: &Rtnl, picks: impl Fn(Option<Mark>, u32) -> bool) -> Result<()> {
        let mut selected = self.ours.clone();
        selected.retain(|(mark, priority)| picks(*mark, *priority));
        selected.sort();
        let mut outcome = Ok(());
        for (mark, priority) in selected {
            let request = Request::DelRule(self.message(mark, priority));
            outcome = outcome.and(rtnl.request(request, 0, &[ENOENT]).await);
        }
        outcome.context("cannot remove a policy rule")
    }

    fn message(&self, mark: Option<Mark>, priority: u32) -> RuleMessage {
        let mut message = RuleMessage::default();
        message.header.family = address_family(self.family);
        message.header.action = RuleAction::ToTable;
        message.attributes = vec![
            RuleAttribute::Priority(priority),
            RuleAttribute::Table(routing::table_of(mark)),
            RuleAttribute::Protocol(routing::PROTOCOL.into()),
        ];
        if let Some(mark) = mark {
            message
                .attributes
                .extend([RuleAttribute::FwMark(mark.bits()), RuleAttribute::FwMask(MARK_MASK)]);
        }
        message
    }
}
