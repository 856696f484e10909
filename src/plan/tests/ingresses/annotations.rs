//! ingress-nginx's annotations.

use super::*;

fn annotated(annotations: &[(&str, &str)]) -> World {
    let mut world = world();
    let ingress = world.ingress("shop", &["shop.test/ web"]);
    annotations.iter().for_each(|(key, value)| _ = ingress.nginx(key, value));
    world
}

#[test]
fn a_rewrite_replaces_the_whole_path_and_keeps_the_query() {
    for (path, target, asked, expected) in [
        ("/app(/|$)(.*)", "/$2", "/app", "web /"),
        ("/app(/|$)(.*)", "/$2", "/APP/new/x?a=1", "web /new/x?a=1"),
        ("/app(/|$)(.*)", "/$2", "/apple", "404"),
        ("/app", " / ", "/apple/pie", "web /"),
        ("/app/(.*)", "$1x${1}", "/app/a", "web /axa"),
        ("/app/(.*)", "/find?q=$1", "/app/a&admin=1?b=2", "web /find?q=a%26admin=1&b=2"),
        ("/app/(.*)", "/$1?", "/app/a?b=2", "web /a"),
        ("/app/(.*)", "https://new.test/$1", "/app/a?b=2", "302 https://new.test/a?b=2"),
        ("/app(.*)", "/public/$1", "/app../secret", "400"),
        ("/", "/", "/stays", "web /stays"),
    ] {
        let mut world = world();
        world.ingress("shop", &[&format!("~shop.test{path} web")]).nginx("rewrite-target", target);
        assert_eq!(
            world.answer(&format!("GET http://shop.test{asked}")),
            expected,
            "{path} to {target}"
        );
    }
}

#[test]
fn the_longest_path_of_a_host_with_patterns_is_tried_first() {
    let mut world = world();
    world.ingress(
        "plain",
        &["shop.test/api/longer/x web", "shop.test/a web", "~shop.test/v[0-9] web"],
    );
    world
        .ingress(
            "patterns",
            &["~shop.test/ web", "~shop.test/api/.+ other", "~shop.test/a/(b|c) other"],
        )
        .nginx("use-regex", "True");
    world.ingress("elsewhere", &["~else.test/v[0-9] web"]);
    assert_answers(
        &mut world,
        &[
            ("http://shop.test/api/x", "other /api/x"),
            ("http://shop.test/api/longer/x", "web /api/longer/x"),
            ("http://shop.test/a/c", "other /a/c"),
            ("http://shop.test/a/d", "web /a/d"),
            ("http://else.test/v1", "404"),
        ],
    );
    let table = world.ingress_tables()[0].clone();
    let parts = parse_request("GET http://shop.test/v1");
    let (found, _) = table.route(Security::Plain, &parts).unwrap();
    assert_eq!(found.entry.rule.name, "shop.test/v[0-9]");
}

#[test]
fn http_is_redirected_unasked_only_where_the_manifest_is_for_nginx() {
    let redirected = "308 https://shop.test/a?b";
    for (class, annotation, has_tls, expected) in [
        (None, None, true, "web /a?b"),
        (Some("nginx"), None, true, redirected),
        (Some("nginx"), None, false, "web /a?b"),
        (None, Some(("proxy-buffer-size", "8k")), true, redirected),
        (Some("nginx"), Some(("ssl-redirect", " False\n")), true, "web /a?b"),
        (None, Some(("force-ssl-redirect", "TRUE")), false, redirected),
    ] {
        let mut world = annotated(annotation.as_slice());
        world.settings.ingress.classes.push("nginx".into());
        let ingress = world.edit_ingress("shop");
        ingress.class = class.map(Into::into);
        if has_tls {
            ingress.with_tls("*.test", None);
        }
        let challenge = "/.well-known/acme-challenge/x";
        assert_answers(
            &mut world,
            &[
                ("http://shop.test/a?b", expected),
                ("https://shop.test/a?b", "web /a?b"),
                (&format!("http://shop.test{challenge}"), &format!("web {challenge}")),
            ],
        );
        assert_eq!(world.warnings("shop"), "");
    }
}

#[test]
fn a_client_on_a_host_port_is_redirected_to_the_host_port_of_https() {
    let mut world = annotated(&[("force-ssl-redirect", "true")]);
    world.edit_ingress("shop").annotate("kindlb.dev/host-ports", "80:8080,443:8443");
    assert_answers(
        &mut world,
        &[
            ("http://shop.test:8080/", "308 https://shop.test:8443/"),
            ("http://shop.test/", "308 https://shop.test/"),
        ],
    );
}

#[test]
fn the_redirects_have_the_statuses_and_places_of_ingress_nginx() {
    let permanent = ("permanent-redirect", "https://new.test$request_uri");
    for (annotations, url, expected) in [
        (&[permanent][..], "http://shop.test/a?b", "301 https://new.test/a?b"),
        (
            &[permanent, ("permanent-redirect-code", "308")],
            "http://shop.test/",
            "308 https://new.test/",
        ),
        (
            &[permanent, ("temporal-redirect", "http://else.test/x")],
            "http://shop.test/a",
            "302 http://else.test/x",
        ),
        (&[("app-root", "/app")], "https://shop.test:8443/", "302 https://shop.test:8443/app"),
        (&[("app-root", "/app")], "http://shop.test/a", "web /a"),
        (
            &[("from-to-www-redirect", "true")],
            "http://www.shop.test:81/a?b",
            "308 http://shop.test:81/a?b",
        ),
    ] {
        assert_answers(&mut annotated(annotations), &[(url, expected)]);
    }
    let mut world = annotated(&[("from-to-www-redirect", "true")]);
    world.ingress("www", &["www.shop.test/x other"]);
    assert_answers(&mut world, &[("http://www.shop.test/a", "404")]);
}

#[test]
fn a_pod_is_told_the_vhost_and_who_has_asked() {
    let mut world = annotated(&[("upstream-vhost", "inner.svc:81"), ("x-forwarded-prefix", "/$1")]);
    world.edit_ingress("shop").nginx("use-regex", "true").rules[0].paths[0].path =
        "/([a-z]+)".into();
    let handled = world.handle("GET http://shop.test/shop/1 x-real-ip=1.1.1.1", "172.18.0.9", 0);
    assert_eq!(handled.host, "inner.svc:81");
    let sent =
        ["x-real-ip", "x-forwarded-port", "x-forwarded-prefix"].map(|it| &handled.request[it]);
    assert_eq!(sent, ["172.18.0.9", "80", "/shop"]);
}

#[test]
fn cors_for_any_origin_never_names_the_origin_and_a_wildcard_is_one_label() {
    let allowed = |origins, origin: &str| {
        let mut world = annotated(&[("enable-cors", "true"), ("cors-allow-origin", origins)]);
        let handled =
            world.handle(&format!("OPTIONS http://shop.test/ origin={origin}"), "172.18.0.1", 0);
        let allowed = handled
            .response
            .get("access-control-allow-origin")
            .map(|it| it.to_str().unwrap().to_owned());
        assert_eq!(handled.summary.starts_with("204"), allowed.is_some());
        assert_eq!(
            handled.response.get("access-control-max-age").is_some_and(|it| it == "1728000"),
            allowed.is_some()
        );
        allowed
    };
    assert_eq!(allowed("", "https://a.test").unwrap(), "*");
    assert_eq!(
        allowed("http://b.test , https://*.A.test/", "https://x.a.test").unwrap(),
        "https://x.a.test"
    );
    assert_eq!(allowed("https://*.a.test", "https://y.x.a.test"), None);
    assert_eq!(allowed("https://a.test", "https://a.test.evil.test"), None);
}

#[test]
fn this_machine_counts_as_the_gateway_for_the_source_ranges() {
    for (key, ranges, admitted, refused) in [
        (
            "whitelist-source-range",
            "172.18.0.1",
            &["172.18.0.1", "127.0.0.1", "192.168.1.5"][..],
            &["172.18.0.9"][..],
        ),
        (
            "allowlist-source-range",
            " 10.0.0.0/8,\n172.18.0.9/32,",
            &["172.18.0.9"],
            &["172.18.0.1", "127.0.0.1"],
        ),
        ("denylist-source-range", "172.18.0.0/29", &["172.18.0.9"], &["172.18.0.2", "127.0.0.1"]),
    ] {
        let mut world = annotated(&[(key, ranges)]);
        world.observations.machine = vec![ip("192.168.1.5")];
        for (clients, expected) in [(admitted, "web /"), (refused, "403")] {
            for client in clients {
                assert_eq!(
                    world.handle("GET http://shop.test/", client, 0).summary,
                    expected,
                    "{client} in {ranges}"
                );
            }
        }
    }
}

#[test]
fn a_guard_that_is_not_implemented_or_cannot_be_read_closes_its_own_ingress_only() {
    for (key, value) in [
        ("auth-url", "http://$arg_host/"),
        ("auth-tls-secret", "default/ca"),
        ("configuration-snippet", "internal;"),
        ("enable-modsecurity", "true"),
        ("whitelist-source-range", "10.0.0.0/33"),
        ("whitelist-source-range", ","),
        ("rewrite-target", "/$geoip_city"),
        ("rewrite-target", "/a\r\nb: c"),
        ("backend-protocol", "FCGI"),
    ] {
        let mut world = world();
        world.ingress("open", &["/ other"]);
        world
            .ingress("closed", &["shop.test/admin web"])
            .nginx(key, value)
            .nginx("app-root", "/admin");
        assert_answers(
            &mut world,
            &[("http://shop.test/admin", "500"), ("http://else.test/a", "other /a")],
        );
        assert!(
            world.warnings("closed").starts_with(&format!("IngressClosed: {NGINX_PREFIX}{key}: ")),
            "{key}"
        );
        assert_eq!(world.settle().upstreams.len(), 1);
    }
}

#[test]
fn any_other_annotation_is_named_in_a_warning_unless_it_only_tunes_nginx() {
    for (key, value, reason) in [
        ("limit-rate", "5", "UnsupportedAnnotation"),
        ("proxy-body-size", "ten", "InvalidAnnotation"),
        ("proxy-read-timeout", "-1", "InvalidAnnotation"),
        ("permanent-redirect", "new.test", "InvalidAnnotation"),
        ("session-cookie-path", "/; Domain=evil.test", "InvalidAnnotation"),
        ("proxy-buffer-size", "16k", ""),
        ("cors-max-age", "600", ""),
        ("auth-url", " ", ""),
        ("enable-modsecurity", "false", ""),
    ] {
        let mut world = annotated(&[(key, value)]);
        let expected = if reason.is_empty() {
            String::new()
        } else {
            format!("{reason}: {NGINX_PREFIX}{key}")
        };
        assert_eq!(
            world.warnings("shop").splitn(3, ": ").take(2).collect::<Vec<_>>().join(": "),
            expected
        );
        assert_answers(&mut world, &[("http://shop.test/", "web /")]);
    }
}

#[test]
fn sizes_times_and_protocols_are_read_as_people_type_them() {
    let rule = |key, value| {
        let table = annotated(&[(key, value)]).ingress_tables()[0].clone();
        let parts = parse_request("GET http://shop.test/");
        table.route(Security::Plain, &parts).unwrap().0.entry.rule.clone()
    };
    for (value, bytes) in [
        ("10m", Some(10 << 20)),
        (" 8K ", Some(8192)),
        ("1 Gi", Some(1 << 30)),
        ("77", Some(77)),
        ("0", None),
    ] {
        assert_eq!(rule("proxy-body-size", value).body_limit, bytes, "{value}");
    }
    for (value, seconds) in [("600", 600), ("60s", 60), ("10m", 600)] {
        assert_eq!(
            rule("proxy-read-timeout", value).timeouts.stalls.read,
            Some(Duration::from_secs(seconds))
        );
    }
    for (value, expected) in
        [("https", (false, true)), ("gRPC", (true, false)), ("GRPCS\n", (true, true))]
    {
        let upstream = rule("backend-protocol", value).backends[0].upstream.clone();
        assert_eq!((upstream.is_http2, upstream.tls.is_some()), expected);
    }
}

#[test]
fn a_canary_goes_by_header_then_cookie_then_weight_and_has_the_guards_of_the_main_ingress() {
    let mut world = world();
    let canary = world
        .ingress("canary", &["shop.test/ other", "shop.test/alone other"])
        .nginx("canary", "true");
    canary
        .nginx("canary-weight", "30")
        .nginx("canary-by-header", "X-Try")
        .nginx("canary-by-cookie", "try");
    world.ingress("main", &["shop.test/ web"]).nginx("denylist-source-range", "10.0.0.0/8");
    let mut share = |headers: &str| {
        let request = format!("GET http://shop.test/ {headers}");
        (0..100)
            .step_by(10)
            .filter(|it| world.handle(&request, "172.18.0.1", *it).summary == "other /")
            .count()
            * 10
    };
    assert_eq!(share(""), 30);
    assert_eq!(share("x-try=always cookie=try=never"), 100);
    assert_eq!(share("x-try=never cookie=try=always"), 0);
    assert_eq!(share("x-try=maybe cookie=a=b;try=always"), 100);
    assert_eq!(world.handle("GET http://shop.test/ x-try=always", "10.1.1.1", 0).summary, "403");
    assert!(
        world
            .warnings("canary")
            .starts_with("InvalidRule: it is a canary, and no other Ingress has shop.test/alone")
    );

    world.edit_ingress("canary").nginx("canary-by-header-value", "v2");
    assert_answers(
        &mut world,
        &[("http://shop.test/ x-try=v2", "other /"), ("http://shop.test/ x-try=always", "web /")],
    );
    world.backend("other", &[]);
    assert_answers(&mut world, &[("http://shop.test/ x-try=v2", "web /")]);
}

#[test]
fn a_cookie_keeps_a_client_with_its_pod_also_in_a_canary_and_is_renewed_when_that_goes() {
    let mut world = annotated(&[
        ("affinity", "Cookie"),
        ("session-cookie-name", "Route"),
        ("session-cookie-max-age", "60"),
    ]);
    world
        .ingress("canary", &["shop.test/ other"])
        .nginx("canary", "true")
        .nginx("canary-weight", "50");
    let first = world.handle("GET https://shop.test/", "172.18.0.1", 99);
    let (cookie, attributes) =
        first.response["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(cookie.starts_with("Route="));
    assert_eq!((&*first.summary, attributes), ("other /", " Path=/; HttpOnly; Max-Age=60; Secure"));

    let again = format!("GET http://shop.test/ cookie={cookie}");
    world.backend("other", &["10.244.0.2", "10.244.0.6"]);
    let kept = world.handle(&again, "172.18.0.1", 0);
    assert_eq!((&*kept.summary, kept.response.get("set-cookie")), ("other /", None));
    world.backend("other", &["10.244.0.2"]);
    assert!(world.handle(&again, "172.18.0.1", 0).response.contains_key("set-cookie"));
}

#[test]
fn no_spelling_and_no_fault_of_a_guarded_path_leads_to_an_open_rule() {
    let mut world = world();
    world.ingress("open", &["~shop.test/?(.*) web"]).nginx("use-regex", "true");
    world.ingress("admin", &["shop.test/admin web"]).nginx("whitelist-source-range", "10.0.0.0/8");
    world
        .ingress("pcre", &["~shop.test/staff/(?|public).* web"])
        .nginx("whitelist-source-range", "0.0.0.0/0");
    world
        .ingress("rewritten", &["shop.test/vault(/|$)(.*) web"])
        .nginx("rewrite-target", "/$geoip_city");
    assert_answers(
        &mut world,
        &[
            ("http://shop.test/admin", "403"),
            ("http://shop.test//admin", "403"),
            ("http://shop.test/admin%2fx", "403"),
            ("http://shop.test/x/..%2Fadmin", "403"),
            ("http://shop.test/admin//x", "403"),
            ("http://shop.test/a//b%2Fc", "web /a//b%2Fc"),
            ("http://shop.test/staff/x", "500"),
            ("http://shop.test/vault/x", "500"),
        ],
    );
}

#[test]
fn a_redirect_has_the_captures_of_its_path() {
    let mut world =
        annotated(&[("use-regex", "true"), ("permanent-redirect", "https://new.test/$1")]);
    world.edit_ingress("shop").rules[0].paths[0].path = "/old/(.*)".into();
    assert_answers(&mut world, &[("http://shop.test/old/a%20b", "301 https://new.test/a%20b")]);
}

#[test]
fn a_host_without_paths_has_its_redirect() {
    let mut world = annotated(&[("permanent-redirect", "https://new.test$request_uri")]);
    world.edit_ingress("shop").rules[0].paths.clear();
    assert_answers(&mut world, &[("http://shop.test/a", "301 https://new.test/a")]);
}

#[test]
fn an_annotation_that_is_ignored_changes_nothing() {
    for annotation in [("limit-rate", "5"), ("rewrite-traget", "/"), ("proxy-body-size", "ten")] {
        let mut world = annotated(&[annotation]);
        world.edit_ingress("shop").with_tls("shop.test", None);
        assert!(world.warnings("shop").ends_with("it is ignored\n"));
        assert_answers(&mut world, &[("http://shop.test/", "web /")]);
    }
}
