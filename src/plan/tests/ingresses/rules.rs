//! Which rule and which certificate a request gets.

use super::*;
use crate::http::{Handling, ServerTls};

#[test]
fn a_request_tries_its_host_then_a_wildcard_of_one_label_then_any_host_then_the_default() {
    let mut world = world();
    world.ingress(
        "shop",
        &["shop.test/a web", "=shop.test/a/b other", "*.shop.test/ other", "~/any/* other"],
    );
    assert_answers(
        &mut world,
        &[
            ("http://SHOP.test:8080/a/", "web /a/"),
            ("http://shop.test/ab", "404"),
            ("http://shop.test/a/b", "other /a/b"),
            ("http://shop.test/a/b/", "web /a/b/"),
            ("http://eu.shop.test/a", "other /a"),
            ("http://x.eu.shop.test/a", "404"),
            ("https://shop.test/any/thing", "other /any/thing"),
        ],
    );

    world.ingress("own", &["own.test/a web"]).default_backend = Some(to("other"));
    assert_answers(&mut world, &[("http://own.test/b", "other /b"), ("http://else.test/", "404")]);
    world.ingress("fallback", &[]).default_backend = Some(to("web"));
    assert_answers(
        &mut world,
        &[("http://own.test/b", "other /b"), ("http://else.test/", "web /")],
    );
    assert_eq!(world.warnings("own") + &world.warnings("fallback"), "");
}

#[test]
fn the_older_of_two_claims_wins_even_within_one_second_and_the_rest_of_the_younger_is_served() {
    let mut world = world();
    world.ingress("zebra", &["shop.test/a web"]).created = 1;
    world.settle();
    world.ingress("ant", &["shop.test/a/ other", "shop.test/b other"]).created = 1;
    assert_answers(
        &mut world,
        &[("http://shop.test/a", "web /a"), ("http://shop.test/b", "other /b")],
    );
    assert!(
        world
            .warnings("ant")
            .starts_with("RuleConflict: shop.test/a/ goes to the older Ingress default/zebra")
    );
    assert_eq!(world.warnings("zebra"), "");
}

#[test]
fn a_broken_ingress_harms_no_other_and_says_what_is_wrong() {
    let mut world = world();
    let broken = world
        .ingress("broken", &["~shop.test/(?|x) web", "shop.test/gone gone", "shop.test/port web"]);
    broken.nginx("use-regex", "true").rules[2].paths[0].backend =
        IngressBackend::Service { name: "web".into(), port: PortReference::Name("admin".into()) };
    world.ingress("sound", &["shop.test/ web"]);
    assert_answers(
        &mut world,
        &[
            ("http://shop.test/y", "web /y"),
            ("http://shop.test/gone", "503"),
            ("http://shop.test/port", "503"),
        ],
    );
    let warnings = world.warnings("broken");
    for words in [
        "InvalidRule: shop.test/(?|x)",
        "the Service default/gone does not exist",
        "has no port admin, only 80",
    ] {
        assert!(warnings.contains(words), "{warnings}");
    }
    assert_eq!(world.warnings("sound"), "");
}

impl World {
    fn secret(&mut self, secret: &str) -> KeyPair {
        self.secret_for(secret, &[])
    }

    pub fn secret_for(&mut self, secret: &str, hosts: &[&str]) -> KeyPair {
        let key = rcgen::KeyPair::generate().unwrap();
        let hosts = Vec::from_iter(hosts.iter().map(ToString::to_string));
        let chain =
            vec![rcgen::CertificateParams::new(hosts).unwrap().self_signed(&key).unwrap().into()];
        let pair = KeyPair(
            rustls::sign::CertifiedKey::from_der(chain, key.into(), &crypto()).unwrap().into(),
        );
        self.material(
            secret,
            SourceData { key_pair: Ok(pair.clone()), ..SourceData::unusable("") },
        );
        pair
    }

    fn material(&mut self, secret: &str, material: SourceData) {
        self.cluster()
            .data_sources
            .insert(DataSource { kind: DataSourceKind::Secret, object: name(secret) }, material);
    }

    /// Returns `None` if the connection is passed through.
    fn tls_for(&mut self, host: &str) -> Option<ServerTls> {
        let table = &self.ingress_tables()[1];
        if let Handling::Https(tls, _) = table.listener(host).unwrap() {
            Some(tls.clone())
        } else {
            None
        }
    }
}

#[test]
fn a_host_has_the_oldest_usable_certificate_or_else_a_self_signed_one() {
    let mut world = world();
    world.material("missing", SourceData::unusable("does not exist"));
    world.ingress("first", &["shop.test/a web"]).with_tls("shop.test", Some("missing"));
    assert_eq!(world.tls_for("shop.test").unwrap().self_signed.unwrap(), "shop.test");
    assert!(
        world
            .warnings("first")
            .starts_with("InvalidCertificate: the Secret default/missing does not exist")
    );

    let [second, _] = ["second", "third"].map(|it| {
        world.ingress(it, &[]).with_tls("shop.test", Some(it));
        world.secret(it)
    });
    assert_eq!(world.tls_for("shop.test").unwrap().certificates, [second]);
    assert!(world.warnings("third").starts_with("RuleConflict: TLS for shop.test"));
    assert!(world.tls_for("else.test").unwrap().self_signed.is_some());
}

#[test]
fn a_handshake_waits_for_its_own_certificate_and_takes_no_wildcard_meanwhile() {
    let mut world = world();
    world.secret("wild");
    world.ingress("wild", &[]).with_tls("*.test", Some("wild"));
    world.settle();
    world.ingress("shop", &["shop.test/ web"]).with_tls("shop.test", Some("new"));
    let table = &world.ingress_tables()[1];
    assert!(table.awaits_certificate("shop.test") && !table.awaits_certificate("else.test"));
    let new = world.secret("new");
    assert_eq!(world.tls_for("shop.test").unwrap().certificates, [new]);
}

#[test]
fn passthrough_takes_a_host_only_from_younger_ingresses() {
    let mut world = world();
    world.ingress("older", &["shop.test/a web"]);
    world
        .ingress("vault", &["shop.test/ other", "vault.test/ other"])
        .nginx("ssl-passthrough", "true");
    assert!(world.tls_for("shop.test").is_some() && world.tls_for("vault.test").is_none());
    assert!(world.warnings("vault").starts_with("RuleConflict: TLS for shop.test"));
}

#[test]
fn a_path_is_one_claim_whether_or_not_it_is_read_as_a_pattern() {
    let mut world = world();
    world.ingress("older", &["shop.test/foo/ web", "shop.test/ web"]);
    world
        .ingress("younger", &["shop.test/foo/ other", "~shop.test/* other"])
        .nginx("rewrite-target", "/x");
    assert_answers(
        &mut world,
        &[("http://shop.test/foo/a", "web /foo/a"), ("http://shop.test/a", "web /a")],
    );
    assert_eq!(world.warnings("younger").matches("RuleConflict").count(), 2);
}

#[test]
fn a_closed_default_backend_and_a_host_without_a_secret_take_nothing_from_others() {
    let mut world = world();
    let pair = world.secret("wild");
    world.ingress("wild", &[]).with_tls("*.shop.test", Some("wild"));
    let closed = world.ingress("closed", &["a.shop.test/a web"]).with_tls("a.shop.test", None);
    closed.nginx("auth-type", "basic").default_backend = Some(to("web"));
    assert_answers(&mut world, &[("http://a.shop.test/b", "500"), ("http://else.test/", "404")]);
    assert_eq!(world.tls_for("a.shop.test").unwrap().certificates, [pair]);
}

#[test]
fn passthrough_applies_only_to_the_root_path() {
    let mut world = world();
    let pair = world.secret("panel");
    let panel = world.ingress("panel", &["shop.test/panel other"]);
    panel.nginx("ssl-passthrough", "true").with_tls("shop.test", Some("panel"));
    world.ingress("shop", &["shop.test/shop web"]);
    assert_eq!(world.tls_for("shop.test").map(|tls| tls.certificates), Some(vec![pair]));
    assert_answers(&mut world, &[("https://shop.test/shop", "web /shop")]);
    assert!(world.warnings("panel").starts_with("InvalidRule: ssl-passthrough"));
}

#[test]
fn a_path_matches_as_a_browser_spells_it_and_reaches_the_pod_as_it_was_sent() {
    let mut world = world();
    world.ingress("shop", &["shop.test/café web", "shop.test/th%C3%A9 other"]);
    assert_answers(
        &mut world,
        &[
            ("http://shop.test/caf%C3%A9/%7ea%2fb", "web /caf%C3%A9/%7ea%2fb"),
            ("http://shop.test/th%c3%a9", "other /th%c3%a9"),
        ],
    );
}

#[test]
fn a_certificate_is_also_for_the_hosts_of_its_ingress_that_it_names() {
    let mut world = world();
    let pair = world.secret_for("wild", &["*.shop.test"]);
    let ingress = world.ingress("shop", &["a.shop.test/ web", "b.shop.test/ web", "c.test/ web"]);
    ingress.with_tls("a.shop.test", Some("wild"));
    assert_eq!(world.tls_for("b.shop.test").unwrap().certificates, [pair]);
    assert_eq!(world.tls_for("c.test").unwrap().certificates, []);
}

#[test]
fn a_backend_may_name_its_services_target_port() {
    let mut world = world();
    world.edit("web").target_ports = vec![(Port::tcp(80), PortReference::Number(8080))];
    world.ingress("shop", &["shop.test/ web"]).rules[0].paths[0].backend =
        IngressBackend::Service { name: "web".into(), port: PortReference::Number(8080) };
    assert_eq!(world.answer("GET http://shop.test/") + &world.warnings("shop"), "web /");
}

#[test]
fn after_a_start_only_the_handshakes_whose_secret_is_unread_wait() {
    let mut world = world();
    for host in ["a", "b"] {
        world.ingress(host, &[]).with_tls(&format!("{host}.test"), Some(host));
    }
    let mut waiting = |secret: Option<&str>| {
        secret.map(|secret| world.secret(secret));
        let table = &world.ingress_tables()[1];
        ["a.test", "b.test"].map(|host| table.awaits_certificate(host))
    };
    assert_eq!(waiting(None), [true, true]);
    assert_eq!(waiting(Some("a")), [false, true]);
    assert_eq!(waiting(Some("b")), [false, false]);
}

#[test]
fn a_location_prefers_a_backend_that_has_answered_to_one_not_yet_probed() {
    let mut world = world();
    world.ingress("shop", &["shop.test/ other", "shop.test/app web"]);
    let upstreams = world.settle().upstreams.clone();
    let probe_of = |name: &str| {
        let upstream = upstreams.values().find(|upstream| upstream.name == name).unwrap();
        Probe::Accepts(upstream.endpoints.as_ref().unwrap()[0].front.socket())
    };
    let (of_root, of_app) = (probe_of("default/other:80"), probe_of("default/web:80"));

    let (up, refused) = (Some(ProbeResult::Up), Some(ProbeResult::Refused));
    for (root, app, expected) in [
        (None, None, ("/", Responder::Backend)),
        (None, up, ("/app", Responder::Backend)),
        (up, up, ("/", Responder::Backend)),
        (refused, None, ("/app", Responder::Backend)),
        (refused, refused, ("/", Responder::Error)),
    ] {
        assign(&mut world.observations.probes, &of_root, root);
        assign(&mut world.observations.probes, &of_app, app);
        world.replan();
        let plan = &world.plan.clusters["a"];
        let served = &plan.served[&Owner::new(OwnerKind::Ingress, "a", &name("shop"))];
        let on_http = &locations::locations(served, plan, &served.upstreams())[0];
        assert_eq!((on_http.path.as_str(), on_http.responder), expected, "{root:?} {app:?}");
    }
}
