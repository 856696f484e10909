use super::*;
use crate::plan::service::annotations::{HOST_PORTS, MODE, parse_host_ports};

#[test]
fn the_newer_metallb_prefix_wins_even_when_it_is_empty() {
    let mut service = Service::default();
    service.annotate("metallb.universe.tf/loadBalancerIPs", "172.18.7.7");
    assert_eq!(service.requested_addresses(), Ok(vec![ip("172.18.7.7")]));
    service.annotate("metallb.io/loadBalancerIPs", "");
    assert_eq!(service.requested_addresses(), Ok(vec![]));
}

#[test]
fn requests_that_disagree_name_both_places() {
    let mut service = Service { load_balancer_ip: Some("172.18.7.8".into()), ..Default::default() };
    let cause = service.ask("172.18.7.7").requested_addresses().unwrap_err();
    assert!(cause.contains("kindlb.dev/ips") && cause.contains("spec.loadBalancerIP"), "{cause}");
}

#[test]
fn host_ports_take_the_protocol_in_either_place() {
    let dns = HostPort { port: Port::udp(53), host: 5353 };
    assert_eq!(
        parse_host_ports("80:8080, 53/UDP : 5353,"),
        Ok(vec![HostPort { port: Port::tcp(80), host: 8080 }, dns])
    );
    assert_eq!(parse_host_ports("53:5353/udp"), Ok(vec![dns]));
    for bad in ["80", "80:0", "80:65536", "80/icmp:1", "80/sctp:1", "0.0.0.0:80:8080"] {
        assert!(parse_host_ports(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_typo_keeps_the_mode_and_the_host_ports_that_were_in_force() {
    let mut world = World::new();
    world.add("web").annotate(MODE, " PassThrough ").annotate(HOST_PORTS, "80:8080");
    world.publish("web");
    world
        .edit("web")
        .annotate(MODE, "pasthrough")
        .annotate(HOST_PORTS, "81:8080")
        .annotate("kindlb.dev/ip", "");
    let web = world.planned("web");
    assert_eq!((web.plan.mode, web.host_ports.len()), (Mode::Passthrough, 1));
    for key in ["kindlb.dev/mode: ", "kindlb.dev/host-ports: ", "kindlb.dev/ip: "] {
        web.assert_problem(Reason::InvalidAnnotation, key);
    }
}

#[test]
fn the_field_beats_the_annotation_and_a_family_without_a_range_is_closed() {
    let mut world = World::new();
    let web = world.add("web").annotate(SOURCE_RANGES, "0.0.0.0/0,::/0");
    (web.families, web.source_ranges) = (Family::BOTH.to_vec(), vec![" 10.1.2.3/8 ".into()]);
    let web = world.planned("web");
    let sources: Vec<_> =
        web.frontends.iter().map(|(_, frontend)| frontend.sources.clone()).collect();
    assert_eq!(sources, [Sources::only(["10.0.0.0/8".parse().unwrap()]), Sources::nobody()]);
    web.assert_problem(Reason::SourceRangesIncomplete, "IPv6");
}

#[test]
fn one_unreadable_range_closes_the_service() {
    let too_many: Vec<String> =
        (0..=limits::SOURCE_RANGES).map(|n| format!("10.{}.{}.0/24", n / 256, n % 256)).collect();
    for ranges in ["0.0.0.0/0, 10.0.0.0/33", "0.0.0.0/0;drop", &too_many.join(",")] {
        let mut world = World::new();
        world.add("web").annotate(SOURCE_RANGES, ranges);
        let web = world.planned("web");
        assert_eq!(web.frontends[0].1.sources, Sources::nobody());
        web.assert_problem(Reason::InvalidSourceRanges, SOURCE_RANGES);
    }
}

#[test]
fn a_typo_keeps_the_mode_where_the_api_server_drops_ip_mode() {
    let mut world = World::new();
    world.add("web");
    world.publish("web");
    world.edit("web").published.ingress[0].ip_mode = None;

    world.edit("web").annotate("kindlb.dev/mode", "nodeprot");

    assert_eq!(world.planned("web").plan.mode, Mode::NodePort);
}

#[test]
fn an_annotation_for_another_load_balancer_is_warned_of_if_the_pods_would_notice() {
    for (key, value, words) in [
        ("loadbalancer.openstack.org/proxy-protocol", "true", Some("kindlb.dev/proxy-protocol")),
        ("service.beta.kubernetes.io/do-loadbalancer-enable-proxy-protocol", " False", None),
        ("service.beta.kubernetes.io/aws-load-balancer-ssl-cert", "arn:aws:acm", Some("TLS")),
        ("service.beta.kubernetes.io/aws-load-balancer-type", "nlb", None),
        ("cert-manager.io/certificate-name", "web", None),
        ("lbipam.cilium.io/ips", "172.18.7.7", Some("kindlb.dev/ips")),
        ("kube-vip.io/loadbalancerIPs", "172.18.7.7", Some("kindlb.dev/ips")),
    ] {
        let mut world = World::new();
        world.add("web").annotate(key, value);
        let web = world.planned("web");
        assert_eq!((web.frontends.len(), web.problems.len()), (1, words.iter().len()), "{key}");
        if let Some(words) = words {
            assert!(is_user_annotation(&key.to_ascii_lowercase()));
            web.assert_problem(Reason::UnsupportedAnnotation, words);
        }
    }
}

#[test]
fn the_proxy_protocol_has_the_version_that_each_cloud_would_send() {
    use crate::model::ProxyProtocol::{V1, V2};
    use crate::model::is_read_annotation;
    let aws = |name: &str| format!("service.beta.kubernetes.io/aws-load-balancer-{name}");
    let own = || "kindlb.dev/proxy-protocol".to_owned();
    let hetzner = || "load-balancer.hetzner.cloud/uses-proxyprotocol".to_owned();
    let digital_ocean = "service.beta.kubernetes.io/do-loadbalancer-enable-proxy-protocol";
    for (annotations, version) in [
        (vec![(own(), " V1\n")], Some(V1)),
        (vec![(own(), "v2")], Some(V2)),
        (vec![(aws("proxy-protocol"), "*")], Some(V1)),
        (vec![(aws("proxy-protocol"), "*"), (aws("type"), "external")], Some(V2)),
        (vec![(aws("target-group-attributes"), "a=b, proxy_protocol_v2.enabled=true")], Some(V2)),
        (vec![(aws("target-group-attributes"), "proxy_protocol_v2.enabled=false")], None),
        (vec![(digital_ocean.to_owned(), "True")], Some(V1)),
        (vec![(hetzner(), "true")], Some(V2)),
        (vec![(hetzner(), "true"), (own(), "none")], None),
    ] {
        let mut world = World::new();
        world.add("web").annotate("kindlb.dev/mode", "passthrough");
        for (key, value) in &annotations {
            assert!(is_read_annotation(key));
            world.edit("web").annotate(key, value);
        }
        let web = world.planned("web");
        assert_eq!((web.proxy_protocol, web.problems.len()), (version, 0), "{annotations:?}");
        assert_eq!(web.frontends[0].1.needs_relay(), version.is_some());
        assert_eq!(web.plan.mode == Mode::Passthrough, version.is_none());
    }
}

#[test]
fn a_typo_keeps_the_header_that_the_pods_expect() {
    let mut world = World::new();
    world.add("web").annotate("kindlb.dev/proxy-protocol", "v2");
    world.planned("web");

    world.edit("web").annotate("kindlb.dev/proxy-protocol", "v3");

    let web = world.planned("web");
    web.assert_problem(Reason::InvalidAnnotation, "v1, v2 or none");
    assert!(web.frontends[0].1.needs_relay());
}
