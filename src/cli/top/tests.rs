//! The screens of `top` at 80 by 24.

use super::screen::{Size, render};
use crate::model::{BackendRow, Figures, ObjectDetail, ObjectId, ObjectRow, State, TopFrame};

fn requests(rate: f64, errors: f64, p50: f64, p99: f64) -> Figures {
    let (p50, p99) = ((rate > 0.0).then_some(p50), (rate > 0.0).then_some(p99));
    Figures { connections: None, requests: Some(rate), errors: Some(errors), p50, p99 }
}

fn connections(rate: f64, errors: Option<f64>) -> Figures {
    Figures { connections: Some(rate), errors, ..Figures::default() }
}

fn object(name: &str, state: State, figures: Figures) -> ObjectRow {
    let id = ObjectId::of_route("kind", name).unwrap();
    ObjectRow { id, state: Some(state), figures, detail: None }
}

fn backend(name: &str, state: State, figures: Figures) -> BackendRow {
    BackendRow { name: name.to_owned(), state, figures }
}

fn screen(objects: Vec<ObjectRow>) -> String {
    let lines = render(&TopFrame { seconds: 5.0, objects }, Size { columns: 80, lines: 24 }, false);
    assert_eq!(lines.len(), 24);
    assert!(lines.iter().all(|line| line.chars().count() < 80), "{lines:#?}");
    lines.join("\n")
}

fn crowd() -> Vec<ObjectRow> {
    let idle = |number| {
        object(&format!("Service team/idle-{number}"), State::Ready, connections(0.0, Some(0.0)))
    };
    let mut objects = Vec::from_iter((0..995).map(idle));
    let long = "Ingress a-namespace-with-a-long-name/and-an-ingress-with-one-too";
    objects.extend([
        object("Service default/web", State::Ready, connections(1520.4, Some(0.0))),
        object("Service default/db", State::Failing, connections(0.2, Some(0.2))),
        object("Gateway default/edge", State::Ready, requests(104_211.0, 0.0, 0.21, 1.84)),
        object(long, State::Degraded, requests(48.0, 16.0, 12.4, 5012.0)),
        ObjectRow {
            state: None,
            ..object("Ingress /", State::Ready, requests(1.0, 0.0, 0.02, 0.04))
        },
    ]);
    objects
}

#[test]
fn the_broken_and_the_busiest_of_a_thousand_owners() {
    insta::assert_snapshot!(screen(crowd()));
}

#[test]
fn the_pods_of_an_ingress() {
    let detail = ObjectDetail {
        message: Some("the pod web-6d689fbfdf-vvbjr resets connections\u{1b}[2J; ".repeat(9)),
        backends: vec![
            backend("web-6d689fbfdf-4x6j9", State::Ready, requests(24.0, 0.0, 0.9, 3.1)),
            backend("web-6d689fbfdf-6zzbj", State::Ready, requests(24.2, 0.0, 1.1, 2.8)),
            backend("web-6d689fbfdf-vvbjr", State::Failing, requests(0.0, 0.0, 0.0, 0.0)),
        ],
        backends_are_nodes: false,
    };
    let ingress = object("Ingress default/shop", State::Degraded, requests(48.2, 0.0, 1.0, 3.0));
    insta::assert_snapshot!(screen(vec![ObjectRow { detail: Some(detail), ..ingress }]));
}

#[test]
fn the_nodes_of_a_service() {
    let backends = ["kind-worker", "kind-worker2"]
        .map(|name| backend(name, State::Ready, connections(7.5, None)));
    let detail =
        ObjectDetail { message: None, backends: backends.into(), backends_are_nodes: true };
    let service = object("Service default/web", State::Ready, connections(15.0, Some(0.0)));
    insta::assert_snapshot!(screen(vec![ObjectRow { detail: Some(detail), ..service }]));
}

#[test]
fn a_narrow_screen_loses_whole_columns() {
    let lines =
        render(&TopFrame { seconds: 5.0, objects: crowd() }, Size { columns: 50, lines: 5 }, false);
    assert_eq!(lines[1], "NAME                STATE    CONN/S  REQ/S  ERR/S");
    assert_eq!(lines[3], "svc/default/db      failing     0.2      -    0.2");
}

#[test]
fn a_screen_of_any_size_gets_as_many_lines_as_it_has() {
    for objects in [Vec::new(), crowd()] {
        let frame = TopFrame { seconds: 0.0, objects };
        for (columns, lines) in [(1, 1), (1, 12), (20, 3), (40, 12), (300, 2000)] {
            assert_eq!(render(&frame, Size { columns, lines }, true).len(), lines);
        }
    }
}
