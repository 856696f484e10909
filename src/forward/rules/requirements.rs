//! The kernel options that the rules need, each with the smallest transaction that needs it.
//!
//! docs/platforms.md lists them too.

use super::{ChainKind, Change, Hook, HookPoint, Listing, Step, build, diff, rule};
use crate::forward::{Mark, Name, Role, Segment, Site};
use crate::model::{Backend, Family, Front, Frontend, Owner, Port, Routing, Sources, Target};

pub struct Requirement {
    pub option: &'static str,
    pub module: &'static str,
    /// The kernel rejects these changes if it lacks this option or an earlier one in the list.
    pub trial: Vec<Change>,
}

pub fn all() -> Vec<Requirement> {
    let name = Name::new("trial");
    let in_chain = |hook: Option<Hook>, step: Step| {
        vec![
            Change::AddTable,
            Change::AddChain(name.clone(), hook),
            Change::AddRule(name.clone(), rule(Family::V4, [step])),
        ]
    };
    let nat = |point| Some(Hook { kind: ChainKind::Nat, point, priority: 0 });
    let counter = vec![Change::AddTable, Change::AddCounter(name.clone())];
    let counting = [counter.clone(), in_chain(None, Step::Count(name.clone()))].concat();
    let dnat = Step::Dnat(Family::V4.loopback(), None);
    [
        ("CONFIG_NF_TABLES_INET", "nf_tables", vec![Change::AddTable]),
        ("CONFIG_NFT_CT", "nft_ct", in_chain(None, Step::ClientToServer)),
        ("CONFIG_NF_CONNTRACK_MARK", "nf_conntrack", in_chain(None, Step::Marked(Mark(1)))),
        ("CONFIG_NFT_NAT", "-a nft_nat nft_chain_nat", in_chain(nat(HookPoint::Output), dnat)),
        ("CONFIG_NFT_MASQ", "nft_masq", in_chain(nat(HookPoint::Postrouting), Step::Masquerade)),
        ("CONFIG_NFT_REJECT", "nft_reject_inet", in_chain(None, Step::Reject)),
        ("CONFIG_NFT_COUNTER", "nft_counter", counter),
        ("CONFIG_NFT_OBJREF", "nft_objref", counting),
    ]
    .map(|(option, module, trial)| Requirement { option, module, trial })
    .into()
}

pub fn every_kind_of_rule() -> Vec<Change> {
    let address = Family::V4.loopback();
    let mut site = Site::new(Role::Container, "trial", Vec::new(), vec![address]);
    site.nodes.insert(address, String::new());
    let frontend = Frontend {
        target: Target::Backends(vec![Backend::Routed { node: address }; 2]),
        routing: Routing::TO_NODES,
        sources: Sources::only([address.into()]),
        affinity: Some(1),
        ..Frontend::plain(&Owner::system("trial"), [])
    };
    let frontends = [(Front { address, port: Port::tcp(1) }, frontend)].into();
    diff::reload(&Listing::default(), &build::ruleset(&[Segment { site, frontends }]))
}
