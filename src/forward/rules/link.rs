//! The rules by which a forwarder container guards its [link](crate::model::LinkEnd) to this machine.
//!
//! They are in the container, so that they last exactly as long as the link, also when kindlb is
//! killed or this machine's firewall is flushed. The container's only route into the link leads to
//! the machine's end, and no backend may have that address. So replies are all that leaves by it.

use super::{ChainKind, Hook, HookPoint, Ruleset, Step, rule};
use crate::forward::{CONTAINER_INTERFACE, Name, Site};
use crate::model::{Family, LINK_INTERFACE, LinkEnd, link_range};

const GUARD: Hook = Hook { kind: ChainKind::Filter, point: HookPoint::Prerouting, priority: -300 };
const SOURCE_NAT: i32 = 100;

/// `ours` names the set of kindlb's addresses in each family that the site has.
pub fn guard(rules: &mut Ruleset, site: &Site, ours: &[(Family, Name)]) {
    for (family, ours) in ours.iter().cloned() {
        let machine = Step::From(LinkEnd::Machine.address(family).into());
        let to_ours = Step::ToSet(family, ours);
        let admit = [Step::ArrivedOn(LINK_INTERFACE), machine.clone(), to_ours, Step::Return];
        rules.hook_as("link", GUARD, rule(family, admit));

        // A container must neither pose as this machine, nor address it.
        for forged in [Step::From(link_range(family)), Step::To(link_range(family))] {
            let steps = [Step::ArrivedOn(CONTAINER_INTERFACE), forged, Step::Drop];
            rules.hook_as("link", GUARD, rule(family, steps));
        }

        // The proxy listens in the container, and sees this machine as it does on any other engine.
        if let Some(subnet) = site.subnets_of(family).next() {
            let as_gateway = rule(family, [machine, Step::Snat(subnet.gateway)]);
            rules.hook(ChainKind::Nat, HookPoint::Input, SOURCE_NAT, as_gateway);
        }
    }
    rules.hook_as("link", GUARD, rule(None, [Step::ArrivedOn(LINK_INTERFACE), Step::Drop]));
}
