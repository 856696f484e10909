//! Whose an Ingress is, and what is written on it.

use super::*;
use crate::plan::ingress::{IngressSettings, Server};

const TRAEFIK: (&str, &str) = ("traefik", "traefik.io/ingress-controller");

impl Ingress {
    fn written_by(&mut self, manager: &str) {
        self.published.ingress = vec![StatusAddress {
            address: Some(ip("172.18.9.9")),
            ip_mode: None,
            ports: Vec::new(),
        }];
        self.status_writer = Some(manager.into());
        self.version.push('!');
    }
}

#[test]
fn an_ingress_is_ours_only_where_no_other_controller_may_want_it() {
    let predecessor = ("cloud-provider-kind", "kind.sigs.k8s.io/ingress-controller");
    for (class, found, writer, without_class, expected) in [
        (None, None, None, None, "Kindlb"),
        (None, Some(predecessor), Some("cloud-provider-kind"), None, "Kindlb"),
        (None, Some(TRAEFIK), None, None, "--enable-default-ingress"),
        (None, None, Some("traefik"), None, "--enable-default-ingress"),
        (None, Some(TRAEFIK), Some("traefik"), None, "Another"),
        (None, Some(TRAEFIK), Some("traefik"), Some(true), "Kindlb"),
        (None, None, None, Some(false), "Nobody"),
        (Some("kindlb"), Some(TRAEFIK), None, Some(false), "Kindlb"),
        (Some("kindlb"), Some(("kindlb", TRAEFIK.1)), None, None, "delete ingressclass kindlb"),
        (Some("mine"), Some(("mine", "kindlb.dev/ingress")), None, None, "Kindlb"),
        (Some("nginx"), Some(TRAEFIK), None, None, "Kindlb"),
        (Some("nginx"), None, Some("nginx-ingress-controller"), None, "--ingress-class nginx"),
        (Some("nginx"), None, None, Some(false), "--ingress-class nginx"),
        (Some("alb"), None, Some("another"), Some(false), "Kindlb"),
        (Some("nginx"), Some(("nginx", "k8s.io/ingress-nginx")), None, None, "Another"),
        (Some("traefik"), Some(TRAEFIK), None, Some(true), "Another"),
        (Some("traefik"), None, None, None, "--ingress-class traefik"),
    ] {
        let mut ingress = Ingress { class: class.map(Into::into), ..Default::default() };
        writer.into_iter().for_each(|manager| ingress.written_by(manager));
        let classes = found
            .into_iter()
            .map(|(class, controller): (&str, &str)| (class.to_owned(), controller.to_owned()));
        let settings =
            IngressSettings { classes: vec!["alb".into()], without_class, ..Default::default() };
        let server: Server = settings.server_of(&ingress, &classes.collect());
        assert!(
            format!("{server:?}").contains(expected),
            "{class:?}, {found:?}, {writer:?}: {server:?}"
        );
    }
}

#[derive(Debug)]
struct Pass {
    updates: Vec<Update>,
    events: Vec<Event>,
    notices: Vec<Notice>,
    due: Option<Instant>,
}

/// Plans and publishes, and writes the updates as an API server would.
fn pass(world: &mut World, publisher: &mut Publisher) -> Pass {
    world.replan();
    let (updates, Publication { events, notices, .. }) = world.announce(publisher);
    let out = Pass { updates, events, notices, due: publisher.next_deadline() };
    for update in &out.updates {
        let Action::Publish(update) = &*update.action else { panic!("{update:?}") };
        let ingress = world.edit_ingress(&update.owner.object.name);
        if update.from.ingress != update.to.ingress {
            ingress.status_writer = (!update.to.ingress.is_empty()).then(|| FIELD_MANAGER.into());
        }
        ingress.published = update.to.clone();
        ingress.version.push('+');
    }
    out
}

fn served() -> (World, Publisher) {
    let (mut world, mut publisher) = (world(), Publisher::default());
    world.ingress("shop", &["/ web"]);
    assert!(pass(&mut world, &mut publisher).updates.is_empty(), "the address does not answer yet");
    world.settle();
    assert_eq!(pass(&mut world, &mut publisher).updates.len(), 1);
    assert!(pass(&mut world, &mut publisher).updates.is_empty());
    (world, publisher)
}

#[test]
fn all_is_taken_back_when_another_controller_comes_and_its_status_is_left_alone() {
    let (mut world, mut publisher) = served();
    world.cluster().ingress.classes = Some(OrdMap::unit(TRAEFIK.0.into(), TRAEFIK.1.into()));
    pass(&mut world, &mut publisher);
    assert_eq!(world.edit_ingress("shop").published, Published::default());
    assert!(world.plan.frontends("kind").is_empty());

    let (mut world, mut publisher) = served();
    world.edit_ingress("shop").written_by("traefik");
    pass(&mut world, &mut publisher);
    let published = &world.edit_ingress("shop").published;
    assert!(published.addresses().eq([ip("172.18.9.9")]) && published.assigned.is_none());
}

#[test]
fn a_cloud_provider_kind_that_still_runs_is_left_its_status_with_a_warning() {
    let (mut world, mut publisher) = served();
    world.edit_ingress("shop").written_by("cloud-provider-kind");
    let out = pass(&mut world, &mut publisher);
    assert!(out.updates.is_empty());
    assert_eq!(out.events[0].reason, "AnotherProvider");
    assert_eq!(pass(world.after(121_000), &mut publisher).updates.len(), 1);
}

#[test]
fn an_ingress_that_nobody_serves_is_logged_once_after_ten_seconds() {
    let (mut world, mut publisher) = (world(), Publisher::default());
    world.ingress("shop", &["/ web"]).class = Some("alb".into());
    let due = pass(&mut world, &mut publisher).due;
    assert_eq!(due, Some(world.now + Duration::from_secs(10)));
    assert_eq!(pass(world.after(9_999), &mut publisher).notices, []);
    let notices = pass(world.after(1), &mut publisher).notices;
    assert!(
        matches!(&notices[..], [Notice::Warning(line)] if line.contains("`--ingress-class alb`"))
    );
    assert_eq!(pass(world.after(60_000), &mut publisher).notices, []);
}

#[test]
fn a_new_process_keeps_the_address_but_not_the_way_to_the_old_proxy_until_it_has_read_the_ingresses()
 {
    let (mut world, _) = served();
    let fronts = |world: &World| {
        Vec::from_iter(
            world
                .plan
                .frontends("kind")
                .into_iter()
                .filter(|(_, it)| it.owner.kind == OwnerKind::Ingress),
        )
    };
    let before = fronts(&world);
    world.restart();
    world.cluster().ingress.classes = None;
    world.replan();
    assert!(
        fronts(&world).iter().map(|it| it.0).eq(before.iter().map(|it| it.0)) && before.len() == 2
    );
    assert!(fronts(&world).iter().all(|(_, frontend)| frontend.backends().is_empty()));
}

#[test]
fn ingresses_reach_their_pods_while_gateway_api_cannot_be_read() {
    let (mut world, _) = served();
    assert!(!world.cluster().gateway.is_complete());
    world.backend("web", &["10.244.0.7"]);
    world.settle();
    let frontends =
        world.after(60_000).settle().balancers[&Owner::system("proxy/a")].frontends.clone();
    assert!(
        matches!(frontends[..], [(_, ref only)] if only.backends()[0].shown_as(&frontends[0].0).ip() == ip("10.244.0.7"))
    );
}

#[test]
fn one_write_by_a_manager_named_controller_is_repaired_and_blamed_on_nobody() {
    let (mut world, mut publisher) = served();
    world.settings.ingress.without_class = Some(true);
    world.edit_ingress("shop").written_by("controller");
    let out = pass(&mut world, &mut publisher);
    assert!(out.updates.len() == 1 && out.events.is_empty(), "{out:?}");
}

#[test]
fn only_the_ingress_that_has_the_rule_has_an_address_and_a_dying_one_gives_way() {
    let (mut world, mut publisher) = served();
    world.ingress("next", &["/ other"]);
    for (is_deleting, answer, with_address) in [(false, "web /", "shop"), (true, "other /", "next")]
    {
        world.edit_ingress("shop").deleting = is_deleting;
        assert_eq!(world.answer("GET http://any.test/"), answer);
        pass(&mut world, &mut publisher);
        for name in ["shop", "next"] {
            assert_eq!(world.edit_ingress(name).published.ingress.is_empty(), name != with_address);
        }
    }
}
