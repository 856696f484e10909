use super::*;
use crate::plan::service::status::{Withdrawal, withdrawn};

/// The Service `web` of the cluster `a`, with a publisher and an API server that accepts every update.
struct Stage {
    world: World,
    publisher: Publisher,
    reasons: Vec<String>,
    notices: Vec<Notice>,
    due: Option<Instant>,
}

impl Stage {
    fn new() -> Self {
        let mut world = World::new();
        world.add("web").ask("172.18.7.7");
        let (publisher, reasons, notices, due) = Default::default();
        Self { world, publisher, reasons, notices, due }
    }

    fn served() -> Self {
        let mut stage = Self::new();
        stage.pass();
        stage.pass();
        stage.reasons.clear();
        stage.notices.clear();
        stage
    }

    /// Publishes the last plan, and returns how many updates were written.
    fn publish(&mut self) -> usize {
        let (updates, out) = self.world.announce(&mut self.publisher);
        for update in &updates {
            let Update::Status(update) = update else { panic!("{update:?}") };
            let service = self.world.edit(&update.owner.object.name);
            if update.from.ingress != update.to.ingress {
                service.status_writer = Some(FIELD_MANAGER.into());
            }
            service.published = update.to.clone();
            service.version.push('+');
        }
        self.reasons.extend(out.events.into_iter().map(|event| event.reason));
        self.notices.extend(out.notices);
        self.due = self.publisher.next_deadline();
        updates.len()
    }

    fn pass(&mut self) -> usize {
        self.world.replan();
        self.publish()
    }

    /// Lets `manager` write its own address, and returns whether kindlb puts its own back.
    fn is_repaired_after(&mut self, milliseconds: u64, manager: &str) -> bool {
        let web = self.world.after(milliseconds).edit("web");
        web.published.ingress[0].address = Some(ip("172.18.9.9"));
        web.status_writer = Some(manager.into());
        web.version.push('!');
        self.pass();
        self.has_our_address()
    }

    fn has_our_address(&mut self) -> bool {
        self.world.edit("web").published.addresses().eq([ip("172.18.7.7")])
    }
}

#[test]
fn an_address_is_written_once_and_logged_only_when_the_status_has_it() {
    let mut stage = Stage::new();
    assert_eq!(stage.pass(), 1);
    assert_eq!(stage.reasons, ["EnsuringLoadBalancer", "EnsuredLoadBalancer"]);
    assert!(stage.notices.is_empty() && !stage.publisher.has_announced());

    assert_eq!([stage.pass(), stage.pass()], [0, 0]);
    assert_eq!(stage.notices, [Notice::Info("a/default/web: http://172.18.7.7".into())]);
    assert!(stage.publisher.has_announced());
}

#[test]
fn a_write_names_the_version_that_it_was_planned_for() {
    let mut stage = Stage::new();
    stage.world.replan();
    stage.world.edit("web").version = "newer".into();
    assert_eq!([stage.publish(), stage.pass()], [0, 1]);
}

#[test]
fn the_finalizer_stays_until_the_plan_in_the_kernel_has_let_the_service_go() {
    let mut stage = Stage::served();
    let web = stage.world.edit("web");
    (web.deleting, web.version) = (true, "deleted".into());
    assert_eq!([stage.publish(), stage.pass()], [0, 1]);
    assert_eq!(stage.world.edit("web").published, Published::default());
    assert_eq!(stage.reasons, ["DeletingLoadBalancer", "DeletedLoadBalancer"]);
    assert_eq!(stage.notices, [Notice::Info("a/default/web: removed".into())]);
}

#[test]
fn a_problem_is_reported_once_each_time_that_it_appears() {
    let mut stage = Stage::served();
    for mode in ["typo", "typo", "nodeport", "typo"] {
        stage.world.edit("web").annotate("kindlb.dev/mode", mode);
        stage.pass();
    }
    assert_eq!(stage.reasons, ["InvalidAnnotation"; 2]);
}

#[test]
fn a_known_provider_is_backed_off_from_at_once_and_tried_again_after_two_minutes() {
    for (manager, name) in [
        ("cloud-provider-kind", "cloud-provider-kind"),
        ("controller", "a field manager named controller, as MetalLB"),
    ] {
        let mut stage = Stage::served();
        assert!(!stage.is_repaired_after(0, manager));
        let published = stage.world.edit("web").published.clone();
        assert!(published.is_contested() && published.condition.unwrap().message.starts_with(name));
        assert_eq!(stage.due, Some(stage.world.now + Duration::from_secs(120)));

        stage.world.after(119_999);
        assert_eq!((stage.pass(), &stage.reasons[..]), (0, &["AnotherProvider".to_owned()][..]));
        stage.world.after(1);
        stage.pass();
        assert!(stage.has_our_address());
        assert!(!stage.is_repaired_after(10, manager));
    }
}

#[test]
fn an_unknown_writer_is_a_rival_only_once_it_has_undone_three_repairs_quickly() {
    let mut stage = Stage::served();
    assert!((0..10).all(|_| stage.is_repaired_after(10_000, "kubectl-edit")));
    let mut stage = Stage::served();
    let repairs = [(); 4].map(|()| stage.is_repaired_after(9_999, "some-operator"));
    assert_eq!(repairs, [true, true, true, false]);
}

#[test]
fn an_address_that_a_rival_left_before_kindlb_came_is_replaced() {
    let mut stage = Stage::new();
    let left = StatusAddress { address: Some(ip("172.18.9.9")), ip_mode: None, ports: Vec::new() };
    stage.world.edit("web").published.ingress.push(left);
    assert!(stage.is_repaired_after(0, "cloud-provider-kind"));
}

#[test]
fn a_stop_keeps_the_record_of_the_address_and_a_cleanup_does_not() {
    let mut stage = Stage::served();
    let record = Published { assigned: Some("172.18.7.7".into()), ..Published::default() };
    assert_eq!(withdrawn(stage.world.edit("web"), Withdrawal::Stop), record);
    assert_eq!(withdrawn(stage.world.edit("web"), Withdrawal::Cleanup), Published::default());
}

#[test]
fn what_another_provider_wrote_is_not_withdrawn() {
    let mut stage = Stage::served();
    stage.is_repaired_after(0, "cloud-provider-kind");
    let web = stage.world.edit("web");
    assert_eq!(withdrawn(web, Withdrawal::Stop).ingress, web.published.ingress);

    (web.published.condition, web.published.assigned) = (None, None);
    assert_eq!(withdrawn(web, Withdrawal::Cleanup), web.published);
}

#[test]
fn a_rivals_status_that_is_still_in_the_cache_after_our_write_is_no_answer_to_it() {
    let mut stage = Stage::new();
    let web = stage.world.edit("web");
    web.published.ingress.push(StatusAddress {
        address: Some(ip("172.18.9.9")),
        ip_mode: None,
        ports: Vec::new(),
    });
    web.status_writer = Some("cloud-provider-kind".into());
    let cached = web.clone();
    stage.pass();

    *stage.world.edit("web") = cached;
    stage.publish();
    assert!(stage.has_our_address() && !stage.reasons.contains(&"AnotherProvider".to_owned()));
}

#[test]
fn a_move_is_reported_once_even_if_the_pass_that_made_it_is_never_published() {
    let mut stage = Stage::served();
    stage.world.edit("web").annotations.clear();
    stage.world.occupy(ip("172.18.7.7"), "intruder");
    stage.world.replan();
    stage.pass();
    stage.pass();
    assert_eq!(stage.reasons.iter().filter(|reason| *reason == "AddressMoved").count(), 1);
    assert_eq!(stage.world.planned("web").problems, []);
}

#[test]
fn a_move_that_repeats_is_reported_each_time() {
    let mut stage = Stage::served();
    stage.world.edit("web").annotations.clear();
    for moves in 1..=3 {
        let address = stage.world.planned("web").addresses[0];
        stage.world.occupy(address, "intruder");
        stage.pass();
        stage.pass();
        assert_eq!(stage.reasons.iter().filter(|reason| *reason == "AddressMoved").count(), moves);
    }
}

#[test]
fn a_service_that_is_left_without_any_address_is_not_said_to_have_moved() {
    let mut world = World::new();
    world.add("web").ask("172.18.7.7").families.push(Family::V6);
    world.replan();
    world.after(2000);
    let addresses = Vec::from_iter(world.publish("web").addresses());
    assert_eq!(addresses.len(), 2);
    addresses.into_iter().for_each(|address| world.occupy(address, "intruder"));
    let web = world.planned("web");
    let reasons = Vec::from_iter(web.problems.iter().map(|problem| problem.reason));
    assert_eq!((web.addresses.len(), reasons), (0, vec![Reason::AllocationFailed]));
}

#[test]
fn a_writer_that_keeps_removing_our_fields_is_given_way_to_and_the_service_stays_served() {
    let mut stage = Stage::served();
    let mut writes_after_a_removal = |milliseconds| {
        let web = stage.world.after(milliseconds).edit("web");
        (web.published.assigned, web.published.finalizer) = (None, false);
        web.version.push('!');
        stage.pass() + stage.pass()
    };
    assert!((0..10).all(|_| writes_after_a_removal(10_000) == 1));
    assert_eq!(
        [10_000, 25, 25, 25, 25, 119_000].map(&mut writes_after_a_removal),
        [1, 1, 1, 1, 0, 0]
    );
    assert_eq!([1_000, 25].map(&mut writes_after_a_removal), [1, 0]);
    assert!(stage.has_our_address() && stage.reasons.contains(&"FieldsRemoved".to_owned()));
}

#[test]
fn the_log_says_when_a_node_leaves_and_returns() {
    let mut stage = Stage::served();
    for state in [ContainerState::Paused, ContainerState::Paused, ContainerState::Running] {
        stage.world.containers()[1].state = state;
        stage.pass();
    }
    let lines = ["node n1: leaves, because it is paused", "node n1: returns"];
    assert_eq!(stage.notices, lines.map(|line| Notice::Info(line.into())));
}

#[test]
fn a_port_is_called_http_only_if_something_says_that_it_is() {
    for (number, name, app_protocol, expected) in [
        (6379, "redis", None, "tcp://172.18.7.7:6379"),
        (5432, "", None, "tcp://172.18.7.7:5432"),
        (80, "", None, "http://172.18.7.7"),
        (443, "", None, "https://172.18.7.7"),
        (9090, "http-metrics", None, "http://172.18.7.7:9090"),
        (3000, "ui", Some("HTTP"), "http://172.18.7.7:3000"),
        (8080, "", Some("mysql"), "tcp://172.18.7.7:8080"),
    ] {
        let port = ServicePort {
            name: name.into(),
            app_protocol: app_protocol.map(Into::into),
            ..tcp(number)
        };
        assert_eq!(url(ip("172.18.7.7"), &port), expected);
    }
}
