//! Nothing that a manifest guards is served open.

use super::*;

const OUTSIDER: (&str, &str) = ("whitelist-source-range", "10.0.0.0/8");

fn guard(ingress: &mut Ingress) -> &mut Ingress {
    ingress.nginx(OUTSIDER.0, OUTSIDER.1)
}

fn with_foreign(key: &str, value: &str) -> World {
    let mut world = world();
    world.ingress("shop", &["shop.test/ web"]).annotate(key, value);
    world
}

#[test]
fn another_controllers_guard_closes_the_ingress() {
    for (key, value) in [
        ("ingress.kubernetes.io/auth-type", "basic"),
        ("ingress.kubernetes.io/whitelist-source-range", "10.0.0.0/8"),
        ("haproxy.org/allow-list", "10.0.0.0/8"),
        ("haproxy-ingress.github.io/oauth", "oauth2_proxy"),
        ("traefik.ingress.kubernetes.io/router.middlewares", "default-auth@kubernetescrd"),
        ("nginx.org/basic-auth-secret", "users"),
        ("konghq.com/plugins", "key-auth"),
        ("alb.ingress.kubernetes.io/auth-type", "oidc"),
        ("alb.ingress.kubernetes.io/inbound-cidrs", "10.0.0.0/8"),
        ("appgw.ingress.kubernetes.io/waf-policy-for-path", "/subscriptions/x"),
    ] {
        let mut world = with_foreign(key, value);
        assert_eq!(world.answer("GET http://shop.test/"), "500", "{key}");
        assert!(world.warnings("shop").starts_with(&format!("IngressClosed: {key}: ")));
    }
}

#[test]
fn another_controllers_harmless_keys_close_nothing() {
    for (key, value) in [
        ("ingress.kubernetes.io/ssl-redirect", "true"),
        ("ingress.kubernetes.io/proxy-body-size", "0"),
        ("traefik.ingress.kubernetes.io/router.entrypoints", "websecure"),
        ("traefik.ingress.kubernetes.io/router.middlewares", " "),
        ("alb.ingress.kubernetes.io/auth-type", "None"),
        ("alb.ingress.kubernetes.io/inbound-cidrs", "0.0.0.0/0, ::/0"),
        ("alb.ingress.kubernetes.io/scheme", "internet-facing"),
        ("haproxy.org/cors-allow-origin", "*"),
    ] {
        let mut world = with_foreign(key, value);
        assert_eq!(
            world.answer("GET http://shop.test/") + &world.warnings("shop"),
            "web /",
            "{key}"
        );
    }
}

#[test]
fn a_guarded_prefix_ranks_by_its_path_as_written() {
    let mut world = world();
    world.ingress("all", &["~shop.test/(.*) other"]).nginx("use-regex", "true");
    guard(world.ingress("api", &["shop.test/api/ web"]));
    assert_answers(
        &mut world,
        &[("http://shop.test/api/x", "403"), ("http://shop.test/API/x", "403")],
    );
    assert_eq!(world.handle("GET http://shop.test/api/x", "10.0.0.1", 0).summary, "web /api/x");
}

#[test]
fn a_guard_covers_all_that_nginx_could_match_to_its_location() {
    let mut world = world();
    world.ingress("open", &["shop.test/ other", "shop.test/staff other"]);
    guard(world.ingress("guarded", &["~shop.test/admin web", "shop.test/@me web"]));
    guard(world.ingress("twin", &["shop.test/staff/ web"]));
    for path in ["/admin.php", "/admin;x", "/%40me", "//admin", "/x/..%2Fadmin", "/staff/x"] {
        assert_eq!(world.answer(&format!("GET http://shop.test{path}")), "403", "{path}");
    }
    assert_answers(&mut world, &[("http://shop.test/@men", "other /@men")]);
}

#[test]
fn a_guard_of_the_server_closes_its_whole_host_but_for_acme() {
    for (key, value) in [("auth-tls-secret", "default/ca"), ("server-snippet", "satisfy any;")] {
        let mut world = world();
        world.ingress("open", &["shop.test/ other", "else.test/ other"]);
        world.ingress("guarded", &["shop.test/a web"]).nginx(key, value);
        let challenge = "/.well-known/acme-challenge/x";
        assert_answers(
            &mut world,
            &[
                ("http://shop.test/b ssl-client-verify=SUCCESS", "500"),
                (&format!("http://shop.test{challenge}/../../../b"), "500"),
                (&format!("http://shop.test{challenge}"), &format!("other {challenge}")),
                ("http://else.test/b", "other /b"),
            ],
        );
        let warning = world.warnings("open");
        assert!(warning.contains("default/guarded") && warning.contains(key), "{warning}");
    }
}

#[test]
fn one_hosts_requests_never_reach_the_default_backend_of_another() {
    let mut world = world();
    world.ingress("a", &["a.test/a web"]).default_backend = Some(to("web"));
    world.ingress("b", &["b.test/b other"]);
    assert_answers(&mut world, &[("http://b.test/x", "404"), ("http://else.test/", "404")]);

    world.ingress("any", &["/any web"]).default_backend = Some(to("web"));
    assert_answers(&mut world, &[("http://b.test/x", "404"), ("http://b.test/any", "web /any")]);
}

#[test]
fn a_host_of_an_ingress_for_nginx_falls_through_only_to_a_default_backend_without_rules() {
    let mut world = world();
    world.ingress("others", &["*.test/ web", "/ web"]);
    world.ingress("b", &["b.test/b other"]).nginx("proxy-body-size", "1m");
    assert_answers(&mut world, &[("http://b.test/x", "404")]);
    world.ingress("fallback", &[]).default_backend = Some(to("other"));
    assert_answers(&mut world, &[("http://b.test/x", "other /x")]);
}

#[test]
fn a_pod_whose_certificate_is_to_be_checked_is_not_asked_unchecked() {
    for (value, expected) in [("on", "500"), ("off", "web /")] {
        let mut world = world();
        let ingress = world.ingress("shop", &["shop.test/ web"]);
        ingress.nginx("backend-protocol", "HTTPS").nginx("proxy-ssl-verify", value);
        assert_answers(&mut world, &[("http://shop.test/", expected)]);
    }
}
