//! The rules that drop packets for `kindlb fault`. Without a fault there is none of them.

use super::{ChainKind, Hook, HookPoint, Ruleset, Step, chance, rule};
use crate::forward::{Mark, Name, Role, Site};
use crate::model::PacketFault;

/// This is after the translation, which tells the pod, and after passthrough has restored its marks.
const PRIORITY: i32 = -80;
const PREROUTING: Hook =
    Hook { kind: ChainKind::Filter, point: HookPoint::Prerouting, priority: PRIORITY };
const OUTPUT: Hook = Hook { kind: ChainKind::Route, point: HookPoint::Output, priority: PRIORITY };
const SYN_ACK: u8 = 0x12;

pub fn add(rules: &mut Ruleset, site: &Site) {
    let [prerouting, output] =
        ["faults-prerouting", "faults-output"].map(|kind| format!("{kind}/{}", site.interface));
    for fault in &site.faults {
        let marking = add_marking(rules, fault);
        for (front, pod) in &fault.fronts {
            let family = front.family();
            let Some(own) = family.pick(&site.own) else { continue };
            let mut is_meant = vec![
                Step::OriginallyToSet(family, rules.expiring(&marking, front.address, fault.until)),
                Step::Protocol(front.port.protocol.number()),
                Step::OriginallyToPort(front.port.number),
                Step::NotProbe(family),
            ];
            is_meant.extend(pod.map(Step::AnsweredBy));
            // The forwarder container makes no connections other than probes.
            is_meant.extend((site.role == Role::Container).then(|| Step::NotFrom(own.into())));
            let name = marking.child(format_args!("{}/{}", front.address, front.port));
            let [arriving, leaving] = ["in", "out"].map(|way| name.child(way));

            // A packet from loopback has had its turn on the way out.
            let is_lost = || Step::PacketMarked(Mark::LOST);
            rules.append(&arriving, rule(None, [is_lost(), Step::Drop]));
            rules.append(&arriving, rule(None, [Step::ArrivedOn("lo"), Step::Return]));
            rules.append(&arriving, rule(None, [Step::Jump(marking.clone())]));
            rules.append(&arriving, rule(None, [is_lost(), Step::Drop]));

            // A drop here would fail the sender's `send`, so the packet goes to loopback and dies there.
            let lose = if site.role == Role::Bridge { Step::Readdress(own) } else { Step::Drop };
            rules.append(&leaving, rule(None, [Step::Jump(marking.clone())]));
            rules.append(&leaving, rule(family, [is_lost(), lose]));

            for (base, hook, chain) in
                [(&prerouting, PREROUTING, arriving), (&output, OUTPUT, leaving)]
            {
                let steps = is_meant.iter().cloned().chain([Step::Jump(chain)]);
                rules.hook_as(base, hook, rule(family, steps));
            }
        }
    }
}

/// Returns the chain that marks the packets which are to be lost. Both hooks share its rate limits.
fn add_marking(rules: &mut Ruleset, fault: &PacketFault) -> Name {
    let name = Name::new("fault").child(fault.id);
    let mut append = |steps: Vec<Step>| rules.append(&name, rule(None, steps));
    let lose = |mut steps: Vec<Step>| {
        steps.extend([Step::MarkPacket(Mark::LOST), Step::Return]);
        steps
    };
    // This is all that a probe gets back. If it were lost, kindlb would take the traffic elsewhere.
    append(vec![Step::TcpFlags(SYN_ACK, SYN_ACK), Step::Return]);
    if let Some((share, total)) = fault.loss.map(|loss| loss.fraction()) {
        append(lose(Vec::from_iter(chance(share, total))));
    }
    if let Some(rate) = fault.rate {
        let is_over = Step::OverRate(rate.bytes_per_second());
        append(lose(vec![Step::ClientToServer, is_over.clone()]));
        append(vec![Step::ClientToServer, Step::Return]);
        append(lose(vec![is_over]));
    }
    name
}
