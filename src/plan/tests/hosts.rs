//! Which names go into the hosts file and into DNS.

use super::ingresses::world;
use super::*;
use crate::plan::names::NameSettings;

fn named() -> World {
    let mut world = world();
    world.settings.names = Some(NameSettings { domains: vec!["corp.example".into()], dns: false });
    world
}

impl World {
    fn lines(&mut self) -> Vec<String> {
        self.replan();
        self.plan
            .zone
            .iter()
            .map(|(name, entry)| format!("{} {name}", entry.for_machine[0]))
            .collect()
    }

    fn naming_problems(&mut self, service: &str) -> String {
        self.replan();
        format!(
            "{:?}",
            self.plan.clusters["a"].naming_problems(&Owner::service("a", &name(service)))
        )
    }
}

#[test]
fn a_manifest_gets_only_clean_names_in_the_allowed_domains() {
    let mut world = named();
    let wanted = " Shop.TEST. ,corp.example\nb.corp.example,localhost,eviltest,test,xcorp.example,bank.com,\
        bank.com x.test,x.test #,a\rb.test,é.test,a..test,*.wild.test";
    world.add("lb").ask("172.18.7.7").annotate("external-dns.alpha.kubernetes.io/hostname", wanted);
    let expected = ["b.corp.example", "corp.example", "lb.default.a.test", "shop.test"];
    assert_eq!(world.lines(), expected.map(|name| format!("172.18.7.7 {name}")));
    let problems = world.naming_problems("lb");
    assert!(
        problems.contains("*.wild.test gets no name, because a hosts file has no wildcards"),
        "{problems}"
    );
    assert!(problems.contains("bank.com x.test"), "{problems}");
}

#[test]
fn with_dns_a_wildcard_is_a_name_that_only_one_object_can_have() {
    let mut world = named();
    world.settings.names.as_mut().unwrap().dns = true;
    let hostname = "external-dns.kubernetes.io/hostname";
    world.add("a").ask("172.18.7.7").annotate(hostname, "*.Shop.test,*.bank.com,*.*.test");
    world.add("b").ask("172.18.7.8").annotate(hostname, "*.shop.test");
    let wildcards = Vec::from_iter(world.lines().into_iter().filter(|line| line.contains('*')));
    assert_eq!(wildcards, ["172.18.7.7 *.shop.test"]);
    assert_eq!(world.plan.zone.hosts().len(), 2);
    assert!(world.naming_problems("a").contains("*.*.test"));
    assert!(world.naming_problems("b").contains("the name *.shop.test leads to the older Service"));
}

#[test]
fn the_older_keeps_a_name_across_kinds_and_ingresses_that_share_an_address_do_not_conflict() {
    let mut world = named();
    world.ingress("one", &["shop.test/a web", "/any web"]);
    world.ingress("two", &["shop.test/b web"]);
    world.ingress("foreign", &["foreign.test/ web"]).class = Some("traefik".into());
    world.add("lb").ask("172.18.7.7").annotate("external-dns.kubernetes.io/hostname", "shop.test");
    let shared = world.settle().balancers[&Owner::of_all_ingresses("a")].addresses[0];
    assert_eq!(
        world.lines(),
        ["172.18.7.7 lb.default.a.test".to_owned(), format!("{shared} shop.test")]
    );
    assert!(
        world
            .naming_problems("lb")
            .contains("the name shop.test leads to the older Ingress a/default/one")
    );
    assert_eq!(world.plan.clusters["a"].namings.values().flat_map(|it| &it.problems).count(), 1);
}

#[test]
fn a_name_that_was_left_stays_while_its_cluster_is_unread_and_goes_with_its_object() {
    let mut world = named();
    world.add("lb").ask("172.18.7.7");
    let (lines, hosts) = (world.lines(), world.plan.zone.hosts());
    world.planner = Planner::with_names(std::sync::Arc::new(hosts.into()));
    world.planner.adopt(world.plan.frontends("kind"));
    let mut objects = world.objects.remove("a").unwrap();
    assert_eq!(world.lines(), lines);

    objects.services.clear();
    world.objects.insert("a".into(), objects);
    assert_eq!(world.lines(), [""; 0]);
}

#[test]
fn under_portmap_access_names_lead_to_the_host_ports() {
    let mut world = named();
    world.forwarding.get_mut("kind").unwrap().is_local_only = true;
    world.add("lb");
    assert_eq!(world.lines(), ["127.0.0.1 lb.default.a.test"]);
}
