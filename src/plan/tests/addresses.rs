use super::*;
use crate::plan::address::{Range, Reach};

const SHARE: &str = "metallb.io/allow-shared-ip";

#[test]
fn the_default_pool_is_the_top_of_the_subnet() {
    for (prefix, pool) in [
        ("172.18.0.0/16", "172.18.240.0-172.18.254.255"),
        ("10.89.0.0/24", "10.89.0.192-10.89.0.254"),
        ("192.168.16.0/20", "192.168.31.0-192.168.31.254"),
        ("10.0.0.0/28", "10.0.0.12-10.0.0.14"),
        ("fc00::/64", "fc00::ffff:ffff:ffff:f000-fc00::ffff:ffff:ffff:feff"),
    ] {
        assert_eq!(Range::default_for(&subnet(prefix)).to_string(), pool);
    }
}

#[test]
fn addresses_are_allocated_around_the_networks_of_this_machine() {
    for (own, expected) in [
        ("172.18.16.0/20", "172.18.249.183"),
        ("172.18.240.0/20", "172.18.233.183"),
        ("172.18.249.0/24", "172.18.250.0"),
    ] {
        let mut world = World::on(&["172.18.0.0/16"]);
        let network = world.inventory.networks.get_mut("kind").unwrap();
        network.overlaps.insert(own.parse().unwrap(), "vEthernet (WSL)".into());
        world.add("web");
        assert_eq!(world.planned("web").addresses, [ip(expected)], "{own}");
    }
}

/// The values come from `printf a/default/web | sha256sum`. Users rely on them across releases.
#[test]
fn the_first_choice_is_a_fixed_hash_in_the_order_of_the_families() {
    for subnets in [["fc00::/64", "172.18.0.0/16"], ["172.18.0.0/16", "fc00::/64"]] {
        let mut world = World::on(&subnets);
        world.add("web").families = vec![Family::V6, Family::V4];
        assert_eq!(
            world.planned("web").addresses,
            [ip("fc00::ffff:ffff:ffff:f9b7"), ip("172.18.249.183")]
        );
    }
}

#[test]
fn without_ipv6_a_dual_stack_service_gets_ipv4_and_a_warning() {
    let mut world = World::on(&["172.18.0.0/16"]);
    world.add("web").families = Family::BOTH.to_vec();
    let web = world.planned("web");
    assert_eq!(web.addresses, [ip("172.18.249.183")]);
    web.assert_problem(Reason::AllocationFailed, "no IPv6 subnet");
}

#[test]
fn clusters_share_one_pool_and_the_youngest_service_waits_for_a_free_address() {
    let mut world = World::new();
    world.pool("172.18.9.1-172.18.9.2");
    world.add_to("b", "web");
    world.add("web");
    world.add("late");
    let freed = world.planned_in("b", "web").balancer.addresses;
    assert_ne!(world.planned("web").addresses, freed);
    world.planned("late").assert_problem(Reason::AllocationFailed, "is exhausted");
    assert_eq!(world.publish("late").ingress, []);

    world.inventory.clusters.remove("b");
    assert_eq!(world.planned("late").addresses, freed);
}

#[test]
fn a_request_beats_the_status_which_beats_the_record() {
    let mut world = World::new();
    world.add("web").published.assigned = Some("172.18.1.1".into());
    assert_eq!(world.publish("web").assigned.unwrap(), "172.18.1.1");
    world.planner = Planner::default();
    world.edit("web").published.assigned = Some("172.18.2.2".into());
    assert_eq!(world.planned("web").addresses, [ip("172.18.1.1")]);
    world.edit("web").ask("172.18.3.3");
    assert_eq!(world.planned("web").addresses, [ip("172.18.3.3")]);
}

#[test]
fn a_request_that_cannot_be_met_stays_pending_and_names_the_cause() {
    for (request, cause) in [
        ("172.18.7.7", "held by the Service b/default/holder"),
        ("172.18.0.9", "held by the container registry"),
        ("172.18.0.1", "gateway"),
        ("172.18.255.255", "first or last"),
        ("172.18.254.255", "its own probes"),
        ("10.1.1.1", "outside the network kind"),
        ("172.18.7", "not an IP address"),
        ("172.18.7.8,172.18.7.9", "one address per family"),
        ("172.18.7.8,fd00::1", "outside the network kind"),
    ] {
        let mut world = World::new();
        world.occupy(ip("172.18.0.9"), "registry");
        world.add_to("b", "holder").ask("172.18.7.7");
        world.add("web").ask(request).families = Family::BOTH.to_vec();
        let web = world.planned("web");
        assert_eq!((&web.addresses, &web.frontends), (&vec![], &vec![]), "{request}");
        web.assert_problem(Reason::AllocationFailed, cause);
    }
}

#[test]
fn a_typo_in_a_request_leaves_a_working_service_where_it_is() {
    for typo in ["172.18.7,7", "172.81.7.7", "fc00::7"] {
        let mut world = World::new();
        world.add("web").ask("172.18.7.7");
        world.publish("web");
        world.edit("web").ask(typo);
        let web = world.planned("web");
        assert_eq!(web.addresses, [ip("172.18.7.7")], "{typo}");
        web.assert_problem(Reason::AllocationFailed, "");
    }
}

#[test]
fn when_a_container_takes_an_address_the_service_moves_unless_it_asked_for_it() {
    let mut world = World::new();
    world.add("web");
    world.add("fixed").ask("172.18.7.7");
    for service in ["web", "fixed"] {
        let address = world.publish(service).addresses().next().unwrap();
        world.occupy(address, "intruder");
    }
    world.planner = Planner::default();
    let moved = world.planned("web");
    assert!(moved.addresses.len() == 1 && moved.addresses != [ip("172.18.249.183")]);
    moved.assert_problem(Reason::AddressMoved, "container intruder");
    assert_eq!(world.publish("fixed").ingress, []);
}

#[test]
fn sharing_needs_one_key_disjoint_ports_and_one_policy() {
    let local = Policy::Local { health_port: 1 };
    for (key, port, policy, cause) in [
        (" dns ", 81, Policy::Cluster, None),
        ("", 81, Policy::Cluster, Some("allow-shared-ip")),
        ("other", 81, Policy::Cluster, Some("another allow-shared-ip key")),
        ("dns", 80, Policy::Cluster, Some("port 80/tcp too")),
        ("dns", 81, local, Some("externalTrafficPolicy")),
    ] {
        let mut world = World::new();
        world.add("first").ask("172.18.7.7").annotate("metallb.universe.tf/allow-shared-ip", "dns");
        let second = world.add("second").ask("172.18.7.7").annotate(SHARE, key);
        (second.ports, second.policy) = (vec![tcp(port)], policy);
        let second = world.planned("second");
        assert_eq!(second.addresses.is_empty(), cause.is_some());
        cause.into_iter().for_each(|words| second.assert_problem(Reason::AllocationFailed, words));
    }
}

#[test]
fn a_cluster_that_cannot_be_read_keeps_its_addresses_and_rules_across_a_restart() {
    let mut world = World::new();
    world.add("web").ask("172.18.7.7");
    world.endpoints("web", &[("n0", EndpointState::Ready)]);
    let before = world.frontends("web");
    world.restart();
    world.objects.remove("a");
    world.add_to("b", "rival").ask("172.18.7.7");
    assert_eq!(world.frontends("web"), before);
    world.planned_in("b", "rival").assert_problem(Reason::AllocationFailed, "a/default/web");

    world.containers()[0].state = ContainerState::Paused;
    world.occupy(ip(NODES[1]), "n1");
    assert_eq!(world.backends("web"), ["172.18.0.3:30080"]);
}

#[test]
fn a_cluster_made_anew_under_its_old_name_inherits_nothing() {
    let mut world = World::new();
    world.add("web");
    world.replan();
    world.objects.remove("a");
    world.inventory.clusters.get_mut("a").unwrap().id = "another".into();
    world.replan();
    assert_eq!(world.plan.balancers_on("kind").count(), 0);
}

#[test]
fn a_pool_beyond_the_subnet_is_used_only_where_it_can_be_reached() {
    let mut world = World::new();
    world.pool("198.51.100.7/32");
    world.add("web");
    assert_eq!(world.planned("web").addresses, [ip("198.51.100.7")]);
    world
        .forwarding
        .insert("kind".into(), Forwarding { reach: Reach::SubnetsOnly, ..Default::default() });
    assert_eq!(world.planned("web").addresses, [ip("172.18.249.183")]);
}

#[test]
fn bad_pools_are_refused() {
    for pool in [
        "",
        "172.18.0.5",
        "10.0.0.9-10.0.0.1",
        "10.0.0.1-fd00::1",
        "127.0.0.0/24",
        "0.0.0.0/0",
        "fe80::/64",
    ] {
        assert!(pool.parse::<Range>().is_err(), "{pool}");
    }
}

#[test]
fn only_the_chosen_classes_are_served() {
    let of_class = |class: Option<&str>| Service {
        is_load_balancer: true,
        class: class.map(Into::into),
        ..Default::default()
    };
    let served = |settings: Settings| {
        [None, Some(CLASS), Some("x/y")].map(|class| settings.serves(&of_class(class)))
    };
    assert_eq!(served(Settings::default()), [true, true, false]);
    for (classes, expected) in [
        ("x/y", [false, false, true]),
        ("Default", [true, true, false]),
        ("default,x/y", [true, true, true]),
        ("a/b,kindlb.dev/lb", [false, true, false]),
    ] {
        let settings = Settings { classes: Some(classes.to_owned()).into(), ..Default::default() };
        assert_eq!(served(settings), expected, "{classes}");
    }
}

#[test]
fn a_service_past_a_limit_is_pending_and_the_others_go_on() {
    let mut world = World::new();
    world.add("huge").ports =
        (0..=limits::PORTS_PER_SERVICE as u16).map(|index| tcp(index + 1)).collect();
    world.add("web");
    world.planned("huge").assert_problem(Reason::LimitExceeded, "1000 ports");
    assert_eq!(world.frontends("web").len(), 1);
}

#[test]
fn past_the_limit_of_a_cluster_only_its_newest_service_is_pending() {
    let mut world = World::new();
    world.pool("172.18.128.0/17");
    for index in 0..limits::SERVICES_PER_CLUSTER {
        world.add(&format!("web-{index}"));
    }
    world.add("newest");
    world.add_to("b", "elsewhere");
    world.planned("newest").assert_problem(Reason::LimitExceeded, "20000");
    let served = |cluster: &str| {
        let services = world.plan.clusters[cluster].balancers.values();
        services.filter(|service| !service.addresses.is_empty()).count()
    };
    assert_eq!(["a", "b"].map(served), [limits::SERVICES_PER_CLUSTER, 1]);
}

#[test]
fn editing_one_sharer_never_takes_down_the_other() {
    let mut world = World::new();
    world.add("older").ask("172.18.7.7").annotate(SHARE, "dns");
    world.add("younger").ask("172.18.7.7").annotate(SHARE, "dns").ports = vec![tcp(81)];
    world.replan();
    world.edit("older").annotate(SHARE, "dsn");
    let both = ["older", "younger"].map(|service| world.planned(service));
    assert!(both.iter().all(|plan| plan.frontends.len() == 1));
    both[0].assert_problem(Reason::AllocationFailed, "another allow-shared-ip key");

    world.edit("older").annotate(SHARE, "dns").ports.push(tcp(81));
    assert_eq!(["older", "younger"].map(|service| world.planned(service).frontends.len()), [0, 1]);
}

#[test]
fn an_address_that_was_left_to_another_provider_is_not_held() {
    let mut world = World::new();
    world.add("web");
    world.publish("web");
    world.edit("web").published.condition =
        Some((&Reason::AnotherProvider.because("MetalLB")).into());
    assert_eq!(world.frontends("web"), []);
}

fn gateway(name: &str) -> Owner {
    Owner::new(OwnerKind::Gateway, "b", &ObjectName::new("default", name))
}

#[test]
fn a_balancer_of_any_kind_is_adopted_and_keeps_its_address_from_others() {
    let mut world = World::new();
    let front = Front { address: ip("172.18.7.7"), port: Port::tcp(80) };
    let stored = Frontends::from([(front, Frontend::plain(&gateway("shop"), []))]);
    let probe = Front { address: ip("172.18.7.8"), ..front };
    world.planner.adopt(stored.clone());
    world.planner.adopt([(probe, Frontend::plain(&Owner::system("probe"), []))].into());
    world.objects.remove("b");

    world.add("web").ask("172.18.7.7");
    world.planned("web").assert_problem(Reason::AllocationFailed, "by the Gateway b/default/shop");
    assert_eq!(world.plan.frontends("kind"), stored);
}

#[test]
fn no_address_is_given_out_on_a_network_whose_forwarder_has_not_been_read_back() {
    let mut world = World::new();
    world.add("web");
    world
        .forwarding
        .insert("kind".into(), Forwarding { phase: Phase::Opening, ..Default::default() });
    world.replan();
    assert!(!world.plan.clusters["a"].listed.services && world.plan.frontends("kind").is_empty());

    let front = Front { address: ip("172.18.7.7"), port: Port::tcp(80) };
    world.planner.adopt([(front, Frontend::plain(&Owner::service("a", &name("web")), []))].into());
    world.forwarding.clear();
    assert_eq!(world.planned("web").addresses, [front.address]);
}
