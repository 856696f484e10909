//! `sessionPersistence`, in the spellings of each release, and what `ExternalAuth` may be given.

use super::*;
use crate::http::Connection;

fn with_session(session: Value) -> Arc<PortTable> {
    let mut world = world();
    world.backend("other", &["10.244.0.6"]);
    let backends = json!([{"name": "web", "port": 80}, {"name": "other", "port": 80}]);
    world.http("shop", json!([{"backendRefs": backends, "sessionPersistence": session}]));
    world.table()
}

/// By the weights, 0 goes to `web` and 1 to `other`.
fn get(table: &PortTable, header: &str, random: u64) -> Handled {
    let connection = Connection::new(ip("172.18.0.1"), "http", 80);
    handle(table, &connection, parse_request(&format!("GET http://shop.test/ {header}")), random)
}

#[test]
fn a_cookie_outweighs_the_weights_and_is_set_only_once() {
    let permanent = json!({"name": "s", "path": "/", "lifetimeType": "Permanent"});
    for (session, start, end) in [
        (json!({}), "kindlb-", "; Path=/; HttpOnly"),
        (json!({"cookie": permanent, "absoluteTimeout": "1h"}), "s=", "; HttpOnly; Max-Age=3600"),
        (
            json!({"sessionName": "s", "idleTimeout": "1m", "cookieConfig": {"lifetimeType": "Session"}}),
            "s=",
            "; HttpOnly",
        ),
    ] {
        let table = with_session(session);
        let first = get(&table, "", 0);
        let set = first.response["set-cookie"].to_str().unwrap();
        assert!(set.starts_with(start) && set.ends_with(end), "{set}");
        let next = get(&table, &format!("cookie={}", set.split(';').next().unwrap()), 1);
        assert_eq!((next.summary, next.response.len()), (first.summary, 0));
        assert_eq!(get(&table, "cookie=s=0", 1).summary, "other /");
    }
}

#[test]
fn a_header_carries_a_session_until_its_absolute_timeout() {
    let table = with_session(
        json!({"type": "Header", "header": {"name": "X-Session"}, "absoluteTimeout": "1h"}),
    );
    let first = get(&table, "", 0);
    let token = first.response["x-session"].to_str().unwrap();
    assert_eq!(get(&table, &format!("x-session={token}"), 1).summary, "web /");
    let (endpoint, _end) = token.split_once('.').unwrap();
    for expired in [format!("{endpoint}.1"), endpoint.to_owned()] {
        assert_eq!(get(&table, &format!("x-session={expired}"), 1).summary, "other /");
    }
}

#[test]
fn external_auth_may_not_pass_on_a_header_that_steers_the_connection() {
    for (header, is_served) in
        [("X-User", true), ("Content-Length", false), ("host", false), ("TE", false)]
    {
        let mut world = world();
        let auth = json!({"protocol": "HTTP", "backendRef": to("web")[0], "http": {"allowedResponseHeaders": [header]}});
        world.http("shop", json!([{"backendRefs": to("web"), "filters": [{"type": "ExternalAuth", "externalAuth": auth}]}]));
        assert_eq!(ask(&world.table(), "GET http://shop.test/").is_ok(), is_served, "{header}");
    }
}
