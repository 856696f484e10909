use tokio::time::sleep;

use super::*;
use crate::cluster::DEADLINE;
use crate::cluster::fake::FakeServer;
use crate::model::{ObjectName, Owner, Published, Service, StatusUpdate};
use crate::task::{Task, spawn};

fn update(name: &str, version: &str) -> StatusUpdate {
    let service = Service { uid: name.into(), version: version.into(), ..Default::default() };
    let to = Published { finalizer: true, ..Default::default() };
    StatusUpdate::new(Owner::service("a", &ObjectName::new("default", name)), &service, to)
}

fn writing(server: &FakeServer) -> (Writer, Task<Infallible>) {
    server.accept_any_write();
    let (writer, client) = (Writer::new(Wake::default()), server.client());
    (writer.clone(), spawn(async move { writer.run(&client).await }))
}

fn by_subject(updates: Vec<StatusUpdate>) -> Updates {
    let updates = updates.into_iter().filter_map(StatusUpdate::into_update);
    updates.map(|update| (update.subject.clone(), update)).collect()
}

async fn want(writer: &Writer, updates: Vec<StatusUpdate>, seconds: u64) {
    writer.replace(&by_subject(updates));
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn each_version_is_written_once_whether_it_is_accepted_or_outdated() {
    for (fault, accepted) in [(None, 2), (Some(409), 0), (Some(404), 0)] {
        let server = FakeServer::new();
        fault.inspect(|code| server.fail("status", Some(*code)));
        let (writer, _task) = writing(&server);
        for version in ["1", "1", "2", "2"] {
            want(&writer, vec![update("web", version)], 60).await;
        }
        assert_eq!(
            (server.requests("web/status").len(), writer.take_written().len()),
            (2, accepted)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_write_is_retried_ever_more_slowly_and_holds_up_no_other() {
    let server = FakeServer::new();
    server.fail("bad/status", Some(500));
    let (writer, _task) = writing(&server);
    want(&writer, vec![update("bad", "1"), update("good", "1")], 80).await;
    assert_eq!(&*writer.take_written()[0].subject, "Service default/good");

    let times = server.requests("bad/status");
    let tenths: Vec<_> =
        times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis() / 100).collect();
    assert_eq!(tenths, [2, 4, 8, 16, 32, 64, 128, 250, 250]);
    server.recover();
    sleep(LONGEST_RETRY).await;
    assert_eq!(&*writer.take_written()[0].subject, "Service default/bad");
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_made_anew_does_not_wait_for_the_old_ones_retry() {
    let server = FakeServer::new();
    server.fail("web/status", Some(500));
    let (writer, _task) = writing(&server);
    want(&writer, vec![update("web", "1")], 80).await;
    server.recover();
    want(&writer, vec![StatusUpdate { uid: "another".into(), ..update("web", "2") }], 1).await;
    assert_eq!(writer.take_written().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hung_server_gets_only_so_many_writes_at_a_time() {
    let server = FakeServer::new();
    server.fail("status", None);
    let (writer, _task) = writing(&server);
    want(&writer, (0..100).map(|number| update(&number.to_string(), "1")).collect(), 5).await;
    assert_eq!(server.requests("status").len(), IN_FLIGHT);
    server.recover();
    sleep(DEADLINE).await;
    assert_eq!(writer.take_written().len(), 100);
}

#[test]
fn objects_that_have_gone_are_forgotten_although_there_is_always_something_to_write() {
    let mut attempts = HashMap::new();
    for number in 0..100 {
        take_due(
            &by_subject(vec![update("stuck", "1"), update(&number.to_string(), "1")]),
            &mut attempts,
            IN_FLIGHT,
        );
        attempts.values_mut().for_each(|it| it.state = State::Done("1".into()));
    }
    assert!(attempts.len() < 10);
}
