//! The probes' schedules, on a paused clock.

use std::net::SocketAddr;
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, duplex, split};
use tokio::time::sleep;

use super::check::TIMEOUT;
use super::pacer::{EAGER_PROBES, FIRST_VERDICTS_AT_ONCE};
use super::remote::Remote;
use super::*;
use crate::engine::Session;
use crate::model::ProbeResult::{Down, Lossy, Refused, Up};

/// Nodes that answer as the test says, and what the probes have reported of them.
#[derive(Clone, Default)]
struct Lab {
    /// The answers are given in turn. With none, no probe can be sent.
    answers: Shared<Vec<ProbeResult>>,
    /// This node is silent, whatever the answers are.
    dead: Shared<Option<u8>>,
    attempts: Shared<usize>,
    verdicts: Shared<HashMap<SocketAddr, ProbeResult>>,
    /// This port is silent on every node.
    dead_port: Shared<Option<u16>>,
    pacer: Arc<Pacer>,
    /// Without one the probes are local.
    container: Option<Prober>,
}

impl Lab {
    async fn check(self, target: SocketAddr) -> Option<ProbeResult> {
        *self.attempts.lock() += 1;
        let mut answer = {
            let answers = self.answers.lock();
            *answers.get(self.attempts.lock().checked_rem(answers.len())?)?
        };
        if self.dead.lock().is_some_and(|node| at(node, 0).ip() == target.ip())
            || self.dead_port.lock().is_some_and(|port| at(0, port).port() == target.port())
        {
            answer = Down;
        }
        if answer == Down {
            sleep(TIMEOUT).await;
        }
        Some(answer)
    }

    fn prober(&self) -> Prober {
        let lab = self.clone();
        fake::replace_with(Box::new(move |_, target, _| lab.clone().check(target).boxed()));
        self.container.clone().unwrap_or(Prober::Local)
    }

    /// Sends the probes through a stand-in for `probes.sh`. Every port is open, but for the dead node's.
    fn move_into_container(&mut self) -> Task {
        let (ours, theirs) = duplex(1 << 20);
        let (output, input) = split(ours);
        let session = Session::new(Box::pin(input), Box::pin(BufReader::new(output)));
        self.container = Some(Prober::InContainer(Arc::new(Remote::new(session))));
        let dead = self.dead.clone();
        spawn(async move {
            let mut stream = BufReader::new(theirs).lines();
            while let Ok(Some(line)) = stream.next_line().await {
                let words: Vec<&str> = line.split(' ').collect();
                let mut reply = format!("{} started\n", words[0]);
                if dead.lock().is_none_or(|node| at(node, 0).ip().to_string() != words[2]) {
                    reply += &format!("{} up\n", words[0]);
                }
                stream.get_mut().write_all(reply.as_bytes()).await.unwrap();
            }
        })
    }
}

fn at(node: u8, port: u16) -> SocketAddr {
    ([172, 18, 0, node], 30_000 + port).into()
}

fn paced(revision: u64) -> Cadence {
    Cadence::paced(revision, 0)
}

impl Lab {
    fn start(&self, probe: Probe, cadence: Cadence) -> (watch::Sender<Cadence>, Task) {
        let (Probe::Health(target)
        | Probe::Accepts(target)
        | Probe::AcceptsInARow(target, _)
        | Probe::FromNode(_, target)
        | Probe::Path(_, target)) = probe;
        let (sender, receiver) = watch::channel(cadence);
        let verdicts = self.verdicts.clone();
        let report = move |verdict| _ = verdicts.lock().insert(target, verdict);
        (sender, spawn(run(probe, self.prober(), self.pacer.clone(), receiver, report)))
    }

    /// Starts to probe so many Services on the nodes 2 and 3.
    fn services(&self, count: u16) -> Vec<(watch::Sender<Cadence>, Task)> {
        self.pacer.share_among(Load {
            paced: 2 * usize::from(count),
            subjects: count.into(),
            paths: 0,
        });
        let targets = (0..count).flat_map(|port| [(0, at(2, port)), (1, at(3, port))]);
        let start = |(turn, target): (_, SocketAddr)| {
            self.start(
                Probe::Accepts(target),
                Cadence::paced(0, target.port().into()).in_turn(turn, 2),
            )
        };
        targets.map(start).collect()
    }

    /// Returns the verdict on the first port of node 2 after so many milliseconds.
    async fn answer(&self, answers: &[ProbeResult], milliseconds: u64) -> Option<ProbeResult> {
        *self.answers.lock() = answers.to_vec();
        sleep(Duration::from_millis(milliseconds)).await;
        self.verdicts.lock().get(&at(2, 0)).copied()
    }

    fn take_attempts(&self) -> usize {
        std::mem::take(&mut self.attempts.lock())
    }

    fn count(&self, verdict: ProbeResult) -> usize {
        self.verdicts.lock().values().filter(|it| **it == verdict).count()
    }
}

#[tokio::test(start_paused = true)]
async fn one_failed_health_check_is_forgiven_and_two_in_a_row_are_not() {
    let lab = Lab::default();
    let _probe = lab.start(Probe::Health(at(2, 0)), Cadence::EverySecond);
    assert_eq!(lab.answer(&[Up], 500).await, Some(Up));
    assert_eq!(lab.answer(&[Refused], 1000).await, Some(Up));
    assert_eq!(lab.answer(&[Up], 1000).await, Some(Up));
    assert_eq!(lab.answer(&[Refused], 2000).await, Some(Refused));
    assert_eq!(lab.answer(&[Up], 30).await, Some(Up));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_cannot_be_sent_says_nothing_about_the_node() {
    for probe in [Probe::Health(at(2, 0)), Probe::Accepts(at(2, 0))] {
        let lab = Lab::default();
        let _probe = lab.start(probe, paced(0));
        lab.answer(&[Up], 500).await;
        assert_eq!(lab.answer(&[], 60_000).await, Some(Up));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_port_is_asked_eagerly_and_any_old_one_every_five_seconds() {
    let lab = Lab::default();
    let _probe = lab.start(Probe::Accepts(at(2, 0)), paced(0));
    assert_eq!(lab.answer(&[Refused], 990).await, None);
    assert_eq!(lab.answer(&[Refused], 4510).await, Some(Refused));
    assert_eq!(lab.take_attempts(), 201 + 8);
    for answer in [Refused, Up] {
        assert_eq!(lab.answer(&[answer], 30_000).await, Some(answer));
        lab.take_attempts();
        lab.answer(&[answer], 50_000).await;
        assert_eq!(lab.take_attempts(), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn one_node_of_two_that_fails_breaks_every_run_of_connections() {
    for failure in [Down, Refused] {
        let lab = Lab::default();
        let _probe = lab.start(Probe::AcceptsInARow(at(2, 0), 16), paced(0));
        assert_eq!(lab.answer(&[Up, failure], 4000).await, Some(failure));
        assert_eq!(lab.answer(&[Up], 2000).await, Some(Up));
    }
}

#[tokio::test(start_paused = true)]
async fn many_new_ports_cause_no_storm_and_one_success_hurries_the_rest() {
    let lab = Lab::default();
    let _probes = lab.services(50);
    lab.answer(&[Refused], 490).await;
    assert_eq!(lab.take_attempts(), 100 + EAGER_PROBES * 19 + FIRST_VERDICTS_AT_ONCE * 3);
    lab.answer(&[Up], 30).await;
    assert_eq!(lab.count(Up), 100);
}

#[tokio::test(start_paused = true)]
async fn one_good_pod_among_three_keeps_a_node_port_up_for_hours() {
    for bad in [Refused, Down] {
        let lab = Lab::default();
        let mut random = fastrand::Rng::with_seed(1);
        *lab.answers.lock() = (0..50_000).map(|_| [bad, bad, Up][random.usize(..3)]).collect();
        let (_sender, cadence) = watch::channel(paced(0));
        let report = |verdict| assert!(matches!(verdict, Up | Lossy));
        let probe = run(Probe::Accepts(at(2, 0)), lab.prober(), lab.pacer.clone(), cadence, report);
        tokio::time::timeout(Duration::from_secs(2 * 3600), probe).await.unwrap_err();
        assert!(lab.take_attempts() > 1400);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_port_with_one_bad_pod_is_lossy_until_that_is_mended() {
    let lab = Lab::default();
    let _probe = lab.start(Probe::Accepts(at(2, 0)), paced(0));
    assert_eq!(lab.answer(&[Up], 10_000).await, Some(Up));
    assert_eq!(lab.answer(&[Up, Up, Refused], 20_000).await, Some(Lossy));
    assert_eq!(lab.answer(&[Up], 10_000).await, Some(Up));
}

#[tokio::test(start_paused = true)]
async fn one_bad_pod_among_thirty_keeps_a_node_port_lossy_without_a_break() {
    let lab = Lab::default();
    let mut random = fastrand::Rng::with_seed(1);
    let pods = [vec![Up; 29], vec![Refused]].concat();
    *lab.answers.lock() = (0..50_000).map(|_| pods[random.usize(..30)]).collect();
    let verdicts = Shared::<Vec<ProbeResult>>::default();
    let (_sender, cadence) = watch::channel(paced(0));
    let report = |verdict| verdicts.lock().push(verdict);
    let probe = run(Probe::Accepts(at(2, 0)), lab.prober(), lab.pacer.clone(), cadence, report);
    tokio::time::timeout(Duration::from_secs(3600), probe).await.unwrap_err();
    verdicts.lock().dedup();
    assert_eq!(*verdicts.lock(), [Up, Lossy]);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_paths_that_were_blocked_for_long_return_within_ten_seconds() {
    let lab = Lab::default();
    lab.pacer.share_among(Load { paced: 0, subjects: 0, paths: 1000 });
    let start = |port| lab.start(Probe::Path(Vantage::Machine, at(2, port)), paced(0));
    let _probes = Vec::from_iter((0..1000).map(start));
    lab.answer(&[Refused], 700_000).await;
    assert_eq!(lab.count(Refused), 1000);
    lab.answer(&[Up], 10_000).await;
    assert_eq!(lab.count(Up), 1000);
}

#[tokio::test(start_paused = true)]
async fn no_probe_goes_to_a_tunnels_address_that_this_machine_lacks() {
    let lab = Lab { container: Some(Prober::OwnAddresses), ..Lab::default() };
    let _probe = lab.start(Probe::Path(Vantage::Tunnel, ([192, 0, 2, 7], 80).into()), paced(0));
    lab.answer(&[Down], 60_000).await;
    assert_eq!((lab.take_attempts(), lab.count(Up)), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn each_port_costs_one_probe_in_seven_seconds_up_to_a_limit() {
    for (services, most_per_second) in [(100, 14), (1000, 143), (3000, 160)] {
        let lab = Lab::default();
        let _probes = lab.services(services);
        lab.answer(&[Up], 60_000).await;
        lab.take_attempts();
        lab.answer(&[Up], 140_000).await;
        let per_second = lab.take_attempts() / 140;
        let expected = most_per_second * 9 / 10..=most_per_second;
        assert!(expected.contains(&per_second), "{services}: {per_second}");
    }
}

#[tokio::test(start_paused = true)]
async fn among_a_thousand_services_pods_that_fall_silent_or_return_show_within_ten_seconds() {
    let lab = Lab::default();
    let _probes = lab.services(1000);
    lab.answer(&[Up], 60_000).await;
    for port in 0..8 {
        *lab.dead_port.lock() = Some(port);
        lab.answer(&[Up], 10_000).await;
        assert_eq!(lab.count(Down), 2, "{port}");
        lab.answer(&[Up], 60_300).await;
        *lab.dead_port.lock() = None;
        lab.answer(&[Up], 10_000).await;
        assert_eq!(lab.count(Down), 0, "{port}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_falls_silent_is_down_for_every_service_within_ten_seconds() {
    for (services, is_in_container) in
        [(1, false), (100, false), (1000, false), (1, true), (12, true), (100, true)]
    {
        for moment in (60_000..65_000).step_by(1700) {
            let mut lab = Lab::default();
            let _script = is_in_container.then(|| lab.move_into_container());
            let _probes = lab.services(services);
            lab.answer(&[Up], moment).await;
            *lab.dead.lock() = Some(3);
            lab.answer(&[Up], 10_000).await;
            assert_eq!([Up, Down].map(|it| lab.count(it)), [usize::from(services); 2], "{moment}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn among_a_thousand_services_an_edit_that_kube_proxy_is_slow_to_follow_shows_within_ten_seconds()
 {
    let lab = Lab::default();
    let probes = lab.services(1000);
    lab.answer(&[Up], 60_000).await;
    probes[0].0.send_replace(paced(1));
    lab.answer(&[Up], 4000).await;
    assert_eq!(lab.answer(&[Refused], 6000).await, Some(Refused));

    lab.answer(&[Refused], 300_000).await;
    probes[0].0.send_replace(paced(2));
    assert_eq!(lab.answer(&[Up], 1100).await, Some(Up));
}

#[tokio::test(start_paused = true)]
async fn a_path_is_not_blamed_for_a_run_of_attempts_that_all_draw_a_dead_node() {
    let lab = Lab::default();
    let _probe = lab.start(Probe::Path(Vantage::Machine, at(2, 0)), paced(0));
    // The first attempt takes the second answer.
    let unlucky = [&[Up][..], &[Down; 16]].concat();
    for _ in 0..3000 {
        assert_ne!(lab.answer(&unlucky, 1).await, Some(Down));
    }
    assert_eq!(lab.count(Up), 1);
}
