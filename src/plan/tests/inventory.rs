use super::*;
use crate::plan::address::probe_address;

#[test]
fn no_address_that_the_engine_has_set_aside_is_used() {
    let mut world = World::on(&["10.88.0.0/24"]);
    let network = world.inventory.networks.get_mut("kind").unwrap();
    network.subnets[0].gateway = ip("10.88.0.254");
    network.auxiliary = [ip("10.88.0.253"), ip("10.88.0.200")].into();
    assert_eq!(probe_address(network), Some(ip("10.88.0.252")));

    world.pool("10.88.0.200-10.88.0.201");
    world.add("first");
    world.add("asks").ask("10.88.0.253");
    world.add("second");
    assert_eq!(world.planned("first").addresses, [ip("10.88.0.201")]);
    world.planned("second").assert_problem(Reason::AllocationFailed, "exhausted");
    world.planned("asks").assert_problem(Reason::AllocationFailed, "auxiliary");
}

#[test]
fn a_new_container_leaves_just_the_addresses_that_stopped_nodes_will_come_back_to() {
    for (taken, former, expected) in [
        (&[2][..], &[Some(3)][..], 1),
        (&[3], &[Some(4)], 0),
        (&[], &[Some(2), Some(3)], 2),
        (&[3], &[None], 1),
        (&[], &[None, Some(3)], 2),
    ] {
        let host = |number: u8| IpAddr::from([172, 18, 0, number]);
        let network = Network {
            subnets: vec![subnet("172.18.0.0/16")],
            dynamic_range: "172.18.0.0/16".parse().ok(),
            occupants: taken.iter().map(|number| (host(*number), String::new())).collect(),
            ..Default::default()
        };
        let node = |number: &Option<u8>| Container {
            former_addresses: Vec::from_iter(number.map(host)),
            ..Default::default()
        };
        let nodes: Vec<Container> = former.iter().map(node).collect();
        assert_eq!(
            network.addresses_owed(&Vec::from_iter(&nodes)),
            expected,
            "{taken:?}, {former:?}"
        );
    }
}

#[test]
fn a_stopped_node_remembers_its_address_for_as_long_as_it_is_stopped() {
    let mut world = World::new();
    for _ in 0..2 {
        let earlier = world.inventory.clone();
        world.containers()[0] = Container { state: ContainerState::Stopped, ..Default::default() };
        world.inventory.keep_identities(&earlier);
        assert_eq!(world.containers()[0].former_addresses, [ip(NODES[0])]);
    }
}

#[test]
fn a_filter_that_matches_nothing_is_named_with_the_clusters_that_exist() {
    let inventory =
        Inventory { ignored: ["other".into(), "plain".into()].into(), ..Default::default() };
    let mismatch = ClusterFilter::only(vec!["kind-plain".into()]).mismatch(&inventory).unwrap();
    assert_eq!(
        mismatch.what,
        "no cluster matches `--cluster kind-plain`: this engine has other, plain"
    );
    assert!(mismatch.help.ends_with("use `--cluster plain`"));
    assert_eq!(ClusterFilter::only(vec!["plain".into()]).mismatch(&Inventory::default()), None);
}
