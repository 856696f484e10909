use futures::FutureExt;
use serde_json::{Value, json};

use super::*;
use crate::cluster::fake::FakeServer;
use crate::cluster::kinds::NODES;
use crate::model::Objects;
use crate::task::{Task, Wake, spawn};

struct Watching {
    store: Store,
    wake: Wake,
    task: Task<Result<Infallible>>,
}

impl Watching {
    async fn start(server: &FakeServer) -> Self {
        let wake = Wake::default();
        let (client, store) = (server.client(), Store::new(wake.clone()));
        let shared = store.clone();
        let task = spawn(async move {
            tokio::select! {
                lost = SERVICES.follow(&client, &shared, "a") => lost,
                lost = SLICES.follow(&client, &shared, "a") => lost,
                lost = NODES.follow(&client, &shared, "a") => lost,
                lost = INGRESS_CLASSES.follow(&client, &shared, "a") => lost,
            }
        });
        let watching = Self { store, wake, task };
        watching.asks_for_a_plan().await;
        watching
    }

    /// Lets a second pass, and tells whether the planner has been woken.
    async fn asks_for_a_plan(&self) -> bool {
        sleep(Duration::from_secs(1)).await;
        self.wake.wait().now_or_never().is_some()
    }

    fn objects(&self) -> Option<Objects> {
        self.store.objects()
    }
}

fn service(kind: &str) -> Value {
    json!({"spec": {"type": kind}})
}

fn slice(service: &str, address: &str) -> Value {
    json!({
        "metadata": {"labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [address]}],
    })
}

#[tokio::test(start_paused = true)]
async fn only_an_event_that_changes_an_object_asks_for_a_plan() {
    let server = FakeServer::new();
    server.put("services", "web", service("LoadBalancer"));
    let watching = Watching::start(&server).await;

    server.put("services", "db", service("ClusterIP"));
    server.put("endpointslices", "db-1", slice("db", "10.0.0.1"));
    assert!(watching.asks_for_a_plan().await);
    assert_eq!(watching.objects().unwrap().slices.len(), 1);

    for (plural, name, object, expected) in [
        ("endpointslices", "web-1", slice("web", "10.0.0.2"), true),
        ("endpointslices", "web-1", slice("web", "10.0.0.2"), false),
        ("endpointslices", "web-1", slice("db", "10.0.0.2"), true),
        ("services", "db", service("LoadBalancer"), true),
        ("services", "web", service("ClusterIP"), true),
    ] {
        server.put(plural, name, object.clone());
        assert_eq!(watching.asks_for_a_plan().await, expected, "{name}: {object}");
    }
    assert_eq!(watching.objects().unwrap().slices.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_that_is_missing_failing_or_hung_stops_no_other() {
    for error in [Some(404), Some(403), Some(500), None] {
        let server = FakeServer::new();
        server.fail("ingressclasses", error);
        let watching = Watching::start(&server).await;
        server.put("services", "web", service("LoadBalancer"));
        assert!(watching.asks_for_a_plan().await, "{error:?}");
        assert_eq!(watching.objects().unwrap().services.len(), 1, "{error:?}");
        assert_eq!(watching.store.error(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_is_installed_later_is_found_without_asking_often() {
    let server = FakeServer::new();
    server.fail("ingressclasses", Some(404));
    let watching = Watching::start(&server).await;
    sleep(Duration::from_secs(600)).await;
    assert!(server.requests("ingressclasses").len() < 30);

    server.recover();
    server.put("ingressclasses", "traefik", json!({}));
    sleep(LONGEST_RETRY + FIRST_RETRY).await;
    assert_eq!(watching.objects().unwrap().ingress.classes.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn slices_that_cannot_be_listed_are_never_taken_for_an_empty_list() {
    let server = FakeServer::new();
    server.put("services", "web", service("LoadBalancer"));
    server.put("nodes", "n0", json!({}));
    server.fail("endpointslices", Some(403));
    let watching = Watching::start(&server).await;
    assert!(watching.objects().is_none() && watching.store.node("n0").is_some());
    assert!(watching.store.error().unwrap().starts_with("cannot watch endpointslices"));

    sleep(Duration::from_secs(600)).await;
    server.recover();
    sleep(2 * LONGEST_RETRY_IF_REQUIRED).await;
    assert_eq!((watching.objects().unwrap().services.len(), watching.store.error()), (1, None));
}

#[tokio::test(start_paused = true)]
async fn the_watches_end_when_the_server_itself_fails() {
    let server = FakeServer::new();
    server.fail("", Some(401));
    assert!(Watching::start(&server).await.task.is_finished());
}
