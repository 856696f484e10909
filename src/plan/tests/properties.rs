use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::text::entries;
use crate::plan::service::annotations::{
    parse_addresses, parse_host_ports, parse_mode, parse_ranges,
};

const POOL: u8 = 6;

#[derive(Clone, Debug)]
enum Step {
    Add { cluster: bool, name: u8, request: Option<u8> },
    Delete { cluster: bool, name: u8 },
    Occupy(u8),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (any::<bool>(), 0..6u8, prop::option::weighted(0.3, 1..=POOL))
            .prop_map(|(cluster, name, request)| Step::Add { cluster, name, request }),
        3 => (any::<bool>(), 0..6u8).prop_map(|(cluster, name)| Step::Delete { cluster, name }),
        1 => (1..=POOL).prop_map(Step::Occupy),
        1 => Just(Step::Restart),
    ]
}

fn in_pool(host: u8) -> IpAddr {
    [172, 18, 9, host].into()
}

/// By UID.
fn held(world: &World) -> BTreeMap<String, IpAddr> {
    let services = world.plan.clusters.values().flat_map(|cluster| cluster.served.values());
    services
        .filter_map(|it| Some((it.uid()?.to_owned(), *it.balancer.addresses.first()?)))
        .collect()
}

/// A list as people type it.
fn typed(clean: &[String], padding: &str, upper: bool, tail: &str) -> String {
    let list = format!("{padding}{}{tail}", clean.join(&format!("{padding},{padding}")));
    if upper { list.to_uppercase() } else { list }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn addresses_are_unique_stable_as_requested_and_never_wasted(steps in prop::collection::vec(step(), 1..30)) {
        let mut world = World::new();
        world.pool(&format!("{}-{}", in_pool(1), in_pool(POOL)));
        let cluster_name = |second| if second { "b" } else { "a" };
        for step in steps {
            let before = held(&world);
            match step {
                Step::Add { cluster, name, request } => {
                    world.add_to(cluster_name(cluster), &name.to_string()).load_balancer_ip = request.map(|host| in_pool(host).to_string());
                }
                Step::Delete { cluster, name: number } => {
                    world.objects.get_mut(cluster_name(cluster)).unwrap().services.remove(&name(&number.to_string()));
                }
                Step::Occupy(host) => world.occupy(in_pool(host), "intruder"),
                Step::Restart => world.restart(),
            }
            world.replan();

            let (after, occupants) = (held(&world), &world.inventory.networks["kind"].occupants);
            let taken: HashSet<&IpAddr> = after.values().chain(occupants.keys()).collect();
            prop_assert_eq!(taken.len(), after.len() + occupants.len());
            for service in world.objects.values().flat_map(|objects| objects.services.values()) {
                let address = after.get(&service.uid);
                if let Some(kept) = before.get(&service.uid).filter(|old| !occupants.contains_key(old)) {
                    prop_assert_eq!(address, Some(kept));
                }
                match (&service.load_balancer_ip, address) {
                    (Some(request), Some(address)) => prop_assert_eq!(&ip(request), address),
                    (Some(request), None) => prop_assert!(taken.contains(&ip(request))),
                    (None, Some(address)) => prop_assert!((in_pool(1)..=in_pool(POOL)).contains(address)),
                    (None, None) => prop_assert_eq!(taken.len(), usize::from(POOL)),
                }
            }
        }
    }

    #[test]
    fn spacing_case_and_a_trailing_comma_change_nothing(
        v4: std::net::Ipv4Addr, v6: std::net::Ipv6Addr, port in 1..=u16::MAX,
        padding in "[ \t\r\n]{0,3}", upper: bool, tail in "(, ?){0,2}",
    ) {
        let typed = |clean: &[String]| typed(clean, &padding, upper, &tail);
        prop_assert_eq!(parse_addresses(&typed(&[v6.to_string(), v4.to_string()])), Ok(vec![v6.into(), v4.into()]));
        prop_assert_eq!(parse_mode(&typed(&["passthrough".into()])), Ok(Some(Mode::Passthrough)));
        prop_assert_eq!(parse_mode(&typed(&[])), Ok(None));
        let ports = [format!("{port}/udp:{port}"), "80:8080".to_owned()];
        prop_assert_eq!(parse_host_ports(&typed(&ports)).unwrap(), parse_host_ports(&ports.join(",")).unwrap());
        let ranges = parse_ranges(entries(&typed(&[format!("{v4}/32"), format!("{v6}/128")])));
        prop_assert_eq!(ranges, Ok(Sources::only([IpAddr::V4(v4).into(), IpAddr::V6(v6).into()])));
    }

    #[test]
    fn no_text_takes_down_a_service_or_opens_it_or_reaches_a_message_raw(text in "(?s).{0,40}|[0-9a-f.:/, ]{0,24}") {
        let mut world = World::new();
        world.add("web");
        world.publish("web");
        for key in ["kindlb.dev/ips", "kindlb.dev/mode", "kindlb.dev/host-ports", SOURCE_RANGES] {
            world.edit("web").annotate(key, &text);
        }
        let web = world.planned("web");
        prop_assert_eq!(web.frontends.len(), 1);
        prop_assert_eq!(web.balancer.sources == Sources::Anyone, entries(&text).count() == 0);
        prop_assert!(web.problems.iter().all(|problem| !problem.message.contains(char::is_control)));
    }
}
