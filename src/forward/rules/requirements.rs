//! The kernel options that the rules need, each with the smallest transaction that needs it.
//!
//! docs/platforms.md lists them too.

use super::{ChainKind, Change, Hook, HookPoint, Step, rule};
use crate::forward::{Mark, Name};
use crate::model::{Failure, Family};

pub struct Requirement {
    pub option: &'static str,
    module: &'static str,
    /// The kernel rejects these changes if it lacks this option or an earlier one in the list.
    pub trial: Vec<Change>,
}

impl Requirement {
    /// `cause` is the kernel's error for the trial.
    pub fn failure(&self, cause: &str) -> Failure {
        let Self { option, module, .. } = self;
        Failure::new(
            format!("the kernel refuses the rules that need {option}: {cause}"),
            format!(
                "run `sudo modprobe {module}` where the engine runs, because a container may not be \
                 allowed to load it; if there is no such module, use a kernel that has {option}"
            ),
        )
    }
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
