//! What closes an Ingress, what its Warning says, and the flag that opens it.

use super::*;
use crate::plan::ingress::{Block, Snippet};

fn with(annotations: &[(&str, &str)]) -> World {
    let mut world = world();
    let ingress = world.ingress("shop", &["shop.test/ web"]);
    annotations.iter().for_each(|(key, value)| _ = ingress.nginx(key, value));
    world
}

fn put_secret(world: &mut World, key: &str, text: &str) {
    let source = DataSource { kind: DataSourceKind::Secret, object: name("users") };
    world.cluster().data_sources.insert(source, SourceData::read([(key.into(), text.into())]));
}

#[test]
fn a_snippet_that_is_not_understood_names_its_directive_and_none_of_its_values() {
    for (snippet, expected) in [
        (
            "add_header A hunter2; lua_need_request_body on;",
            "the directive `lua_need_request_body`",
        ),
        ("if ($arg_key != hunter2) { return 403; }", "the directive `if` with a block"),
        ("location /a { deny all; }", "the directive `location` with a block"),
        ("proxy_set_header Authorization hunter2", "`proxy_set_header` lacks its semicolon"),
        ("proxy_set_header A \"hunter2;", "a quote that is not closed"),
        ("proxy_set_header A \"a\"hunter2;", "lacks a space after a quote"),
        ("add_header A b; Hunter2;", "does not implement a directive"),
        ("add_header A hunter2 sometimes;", "its arguments are not"),
        ("add_header A \"hunter2 $geoip_city\";", "no variable $geoip_city"),
        ("more_set_headers 'Content-Length: 5';", "steers the connection"),
        ("deny 10.0.0.0/33;", "`deny` cannot be used"),
        ("rewrite ^( /a;", "regular expression"),
        ("} server { listen 81;", "a stray semicolon or brace"),
        (&"gzip on;".repeat(501), "limit of 500"),
    ] {
        let mut world = with(&[("configuration-snippet", snippet)]);
        assert_eq!(world.answer("GET http://shop.test/"), "500", "{snippet}");
        let warning = world.warnings("shop");
        assert!(
            warning.contains(expected) && !warning.to_lowercase().contains("hunter2"),
            "{warning}"
        );
        assert!(
            warning.contains(&format!("`--ignore-annotation {NGINX_PREFIX}configuration-snippet`"))
        );
    }
}

#[test]
fn no_text_makes_the_parser_of_snippets_panic() {
    let pieces = [
        "add_header",
        "rewrite",
        "return",
        "more_set_headers",
        "proxy_redirect",
        "auth_request_set",
        "expires",
        " ",
        " ",
        " ",
        ";",
        ";",
        "\"",
        "'",
        "\\",
        "$",
        "${",
        "}",
        "#",
        "\n",
        "é",
        "-s",
        "~",
        "301",
        "/(a",
        "a: b",
        "$cookie_",
        "$1",
    ];
    let (random, mut served) = (&mut fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..9)).filter_map(|_| random.choice(pieces)).collect();
        served += usize::from(
            Snippet::parse(&(text + ";"), Block::Location, &mut Default::default()).is_ok(),
        );
    }
    assert!((1..10_000).contains(&served), "{served}");
}

#[test]
fn only_the_flag_serves_an_ingress_without_its_guard_and_says_so() {
    let mut world = with(&[
        ("configuration-snippet", "set $a b;"),
        ("ignore-annotation", "configuration-snippet"),
    ]);
    assert_eq!(world.answer("GET http://shop.test/"), "500");

    let mut world = with(&[("configuration-snippet", "set $a b;"), ("rewrite-target", "/new")]);
    world.edit_ingress("shop").annotate("konghq.com/plugins", "key-auth");
    world.settings.ingress.ignored_annotations =
        vec![format!("{NGINX_PREFIX}configuration-snippet"), "konghq.com/plugins".into()];
    assert_eq!(world.answer("GET http://shop.test/"), "web /new");
    assert_eq!(world.warnings("shop").matches("with `--ignore-annotation`").count(), 2);
}

#[test]
fn a_misspelt_annotation_gets_a_suggestion_and_closes_the_ingress_if_it_was_meant_to_guard() {
    for (key, meant, answer) in [
        ("nginx.ingress.kubernetes.io/rewrite-taget", Some("rewrite-target"), "web /"),
        ("nginx.ingres.kubernetes.io/ssl-redirect", Some("ssl-redirect"), "web /"),
        ("nginx.ingress.kubernetes.io/auht-type", Some("auth-type"), "500"),
        (
            "nginx.ingress.kubernetes.io/whitelist-source-ranges",
            Some("whitelist-source-range"),
            "500",
        ),
        ("ngnix.ingress.kubernetes.io/auth-url", Some("auth-url"), "500"),
        ("nginx.ingress.kubernetes.io/limit-rate", None, "web /"),
    ] {
        let mut world = with(&[]);
        world.edit_ingress("shop").annotate(key, "x");
        assert_eq!(world.answer("GET http://shop.test/"), answer, "{key}");
        let advice = world
            .warnings("shop")
            .split_once("did you mean ")
            .map(|(_, rest)| rest.split('?').next().unwrap().to_owned());
        assert_eq!(advice, meant.map(|name| format!("{NGINX_PREFIX}{name}")), "{key}");
    }
}

#[test]
fn passwords_that_cannot_be_read_close_the_ingress_until_their_secret_is_mended() {
    let mut world = with(&[("auth-type", "Basic"), ("auth-secret", "users")]);
    assert_eq!(world.answer("GET http://shop.test/"), "500");
    for (key, text, expected) in [
        ("users", "ann:{PLAIN}hunter2", "has no key `auth`"),
        ("auth", "# none\n", "it has no user"),
        ("auth", "ann:hunter2", "the hash on line 1 is not bcrypt"),
        ("auth", "\nhunter2", "line 2 is not USER:HASH"),
        ("auth", &format!("ann:$2y$31${}", "a".repeat(53)), "a lower cost"),
    ] {
        put_secret(&mut world, key, text);
        assert_eq!(world.answer("GET http://shop.test/"), "500");
        let warning = world.warnings("shop");
        assert!(warning.contains(expected) && !warning.contains("hunter2"), "{warning}");
    }
    put_secret(&mut world, "auth", "\u{feff}ann:{PLAIN}hunter2\r\n");
    assert_eq!(world.answer("GET http://shop.test/") + &world.warnings("shop"), "401");
}

#[test]
fn a_secret_of_another_namespace_is_never_asked_for() {
    for key in ["auth-secret", "auth-tls-secret", "proxy-ssl-secret"] {
        let mut world = with(&[("auth-type", "basic"), (key, "kube-system/users")]);
        assert!(world.warnings("shop").contains("is not in the Ingress's namespace"), "{key}");
        assert!(world.settle().subscriptions.data_sources.is_empty(), "{key}");
    }
}

#[test]
fn a_guard_that_must_see_requests_is_not_bypassed_by_passthrough() {
    let mut world =
        with(&[("ssl-passthrough", "true"), ("auth-type", "basic"), ("auth-secret", "users")]);
    put_secret(&mut world, "auth", "ann:{PLAIN}hunter2");
    assert_eq!(world.answer("GET https://shop.test/"), "401");
    assert!(world.warnings("shop").contains("so kindlb ends TLS"));
}

#[test]
fn a_pattern_that_backtracks_too_far_refuses_the_request_and_opens_no_other_rule() {
    let mut world = world();
    world.ingress("open", &["shop.test/ other"]);
    world.ingress("slow", &["~shop.test/((?=a)a|a?)+$ web"]).nginx("use-regex", "true");
    let hard = format!("http://shop.test/{}b", "a".repeat(40));
    let long = format!("http://shop.test/{}", "a".repeat(9000));
    assert_answers(
        &mut world,
        &[
            ("http://shop.test/aa", "web /aa"),
            ("http://shop.test/ab", "other /ab"),
            (&hard, "500"),
            (&long, "500"),
        ],
    );
}
