//! What `kindlb tap` and `kindlb top` get from the proxy.

use kindlb::model::{ObjectId, TapEvent, TapQuery, TappedRequest, Watched};
use kindlb::proxy::Tap;

use super::*;

async fn events(tap: &Tap) -> Vec<TapEvent> {
    tokio::time::timeout(DEADLINE, tap.take()).await.unwrap()
}

/// The proxy describes a request before it sends the response.
async fn requests(tap: &Tap) -> Vec<TappedRequest> {
    let request = |event| match event {
        TapEvent::Request(request) => *request,
        TapEvent::Lost(count) => panic!("{count} were lost"),
    };
    events(tap).await.into_iter().map(request).collect()
}

/// Returns a Gateway whose first attempt goes to a pod that refuses connections, and both endpoints.
fn with_dead_pod(live: &Pod) -> (Gateway, [UpstreamEndpoint; 2]) {
    let endpoints = [
        UpstreamEndpoint { label: "live (10.244.0.1:80)".into(), ..live.endpoint() },
        UpstreamEndpoint { label: "dead (10.244.0.2:80)".into(), ..Pod::new().endpoint() },
    ];
    (Gateway::new(rule_to(upstream(&endpoints, false))), endpoints)
}

fn exchange(gateway: &Gateway, pod: &Pod, request: &str, response: &str) {
    let mut client = gateway.client();
    client.send(request);
    let mut backend = pod.accept();
    backend.head();
    backend.send(response);
    client.response();
}

#[test]
fn a_retry_is_blamed_on_the_pod_that_failed() {
    sealed(async {
        let pod = Pod::new();
        let (gateway, [live, dead]) = with_dead_pod(&pod);
        let watchers = gateway.proxy.watchers();
        let (tap, meters) =
            (watchers.tap(TapQuery::default()), [watchers.meter(), watchers.meter()]);

        exchange(&gateway, &pod, "GET /app HTTP/1.1\r\nhost: shop.test\r\n\r\n", OK);

        let [request] = &requests(&tap).await[..] else { panic!("not one request") };
        let [first, second] = &request.attempts[..] else { panic!("{request:?}") };
        assert_eq!((request.status, &request.cause), (200, &None));
        assert_eq!((first.pod.as_deref(), first.status), (Some("dead"), None));
        assert!(first.error.as_ref().unwrap().contains("refused"), "{first:?}");
        assert_eq!((second.pod.as_deref(), second.status), (Some("live"), Some(200)));
        for meter in &meters {
            let tally = meter.take().of_balancer(&gateway.port.owner);
            let of = |endpoint: &UpstreamEndpoint| &tally.endpoints[&endpoint.front.socket()];
            let counts = [&tally.total, of(&live), of(&dead)].map(|own| (own.requests, own.errors));
            assert_eq!(counts, [(1, 0), (1, 0), (1, 1)]);
            assert_eq!(meter.take().of_balancer(&gateway.port.owner).total.requests, 0);
        }
    });
}

#[test]
fn a_client_that_gives_up_names_the_pod_that_kept_it_waiting() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let tap = gateway.proxy.watchers().tap(TapQuery::default());
        let mut client = gateway.client();
        client.get("/app");
        let mut silent = pod.accept();
        silent.head();
        socket2::SockRef::from(client.0.get_ref()).set_linger(Some(Default::default())).unwrap();
        drop(client);

        let request = requests(&tap).await.remove(0);
        assert_eq!((request.status, request.attempts[0].address.as_str()), (499, "web-0"));
        assert_eq!(request.attempts[0].error.as_deref(), Some("no answer yet"));
    });
}

#[test]
fn no_credential_and_no_control_character_reaches_a_tap() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let watchers = gateway.proxy.watchers();
        let tap = watchers.tap(TapQuery { with_headers: true, ..TapQuery::default() });
        let plain = watchers.tap(TapQuery::default());

        let request = "GET /app?page=2&token=hunter2 HTTP/1.1\r\nhost: shop.test\r\n\
            authorization: Bearer hunter2\r\nproxy-authorization: hunter2\r\ncookie: a=hunter2\r\n\
            x-api-key: hunter2\r\nuser-agent: a\u{9b}2J\u{202e}\r\n\r\n";
        let response = "HTTP/1.1 302 Found\r\nset-cookie: a=hunter2\r\n\
            location: http://me:hunter2@a.test/?code=hunter2\r\ncontent-length: 0\r\n\r\n";
        exchange(&gateway, &pod, request, response);
        gateway.client().get("http://me:hunter2@shop.test/app").response();
        gateway.client().get("/lost;jsessionid=hunter2?key=hunter2").response();

        let all = requests(&tap).await;
        let text = serde_json::to_string(&all).unwrap();
        assert!(all.len() == 3 && !text.contains("hunter2") && text.is_ascii(), "{text}");
        for kept in
            ["/app?page=2&token=***", "Bearer ***", "set-cookie", "***@shop.test", "u{9b}2J"]
        {
            assert!(text.contains(kept), "{kept} is not in {text}");
        }
        assert!(requests(&plain).await.iter().all(|request| request.request_headers.is_none()));
    });
}

#[test]
fn a_tap_gets_the_proxys_own_answers_if_its_query_selects_them() {
    sealed(async {
        let gateway = Gateway::new(rule(&Pod::new()));
        let route = ObjectId::of_route("kind", "HTTPRoute default/shop").unwrap();
        let of_route = TapQuery { watched: Watched::Named(vec![route]), ..TapQuery::default() };
        let cases = [
            (TapQuery::default(), &[404, 404, 400, 502][..]),
            (TapQuery { statuses: vec!["5xx".parse().unwrap()], ..TapQuery::default() }, &[502]),
            (TapQuery { host: Some("other.test".into()), ..TapQuery::default() }, &[404]),
            (
                TapQuery { unmatched_hosts: vec!["shop.test".into()], ..of_route.clone() },
                &[404, 502],
            ),
            (of_route, &[502]),
        ];
        let taps = cases.map(|(query, expected)| (gateway.proxy.watchers().tap(query), expected));

        gateway.client().get("/lost").response();
        gateway.client().send("GET / HTTP/1.1\r\nhost: Other.test:80\r\n\r\n").response();
        gateway.client().send("GET / HTTP/1.1\r\nno colon\r\n\r\n").response();
        gateway.client().get("/app").response();

        for (tap, expected) in taps {
            let all = requests(&tap).await;
            assert_eq!(Vec::from_iter(all.iter().map(|request| request.status)), expected);
            assert!(all.iter().all(|request| request.cause.is_some()), "{all:?}");
        }
    });
}

#[test]
fn a_tap_that_is_not_read_holds_up_no_request_and_is_told_what_it_lost() {
    const SENT: u64 = 1500;
    sealed(async {
        let gateway = Gateway::new(rule(&Pod::new()));
        let query = TapQuery { with_headers: true, ..TapQuery::default() };
        let tap = gateway.proxy.watchers().tap(query);
        let mut client = gateway.client();
        (0..SENT).for_each(|_| assert_eq!(client.get("/lost").response().0, 404));

        let events = events(&tap).await;
        let [kept @ .., TapEvent::Lost(lost)] = &events[..] else { panic!("nothing was lost") };
        assert_eq!(kept.len() as u64 + lost, SENT);
        client.get("/later").response();
        assert_eq!(requests(&tap).await[0].path, "/later");
    });
}
