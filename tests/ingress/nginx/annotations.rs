//! Each annotation that stands for directives of nginx, beside those directives in the real nginx.

use super::comparison::{Comparison, Setup};
use super::process::Nginx;
use crate::sandbox::sealed;

const AUTH_URL: (&str, &str) = ("auth-url", "http://2.default.svc.cluster.local/check?a=1");

fn compare(test: impl FnOnce(&mut Comparison)) {
    let installed = Nginx::install();
    sealed(async { test(&mut Comparison::new(installed)) });
}

/// The location that ingress-nginx makes for [`AUTH_URL`].
fn auth_location(further: &str) -> String {
    format!(
        r#"location = /_auth {{
             internal; proxy_pass_request_body off; proxy_http_version 1.1;
             proxy_set_header Content-Length ""; proxy_set_header X-Forwarded-Proto "";
             proxy_set_header X-Request-ID $req_id; proxy_set_header Host 2.default.svc.cluster.local;
             proxy_set_header X-Original-URL $scheme://$http_host$request_uri;
             proxy_set_header X-Original-Method $request_method;
             proxy_set_header X-Sent-From nginx-ingress-controller;
             proxy_set_header X-Real-IP $remote_addr; proxy_set_header X-Forwarded-For $remote_addr;
             proxy_set_header X-Auth-Request-Redirect $request_uri;
             {further} proxy_pass http://POD2/check?a=1;
           }}"#
    )
}

#[test]
fn basic_authentication_takes_each_usual_hash() {
    compare(|both| {
        both.run(
            r#"for hash in apr1 1 5 6; do echo "$hash:$(openssl passwd -$hash 'pass: wörd')"; done >users
               echo "sha:{SHA}$(printf 'pass: wörd' | openssl sha1 -binary | openssl base64):a comment" >>users
               echo "bcrypt:$(perl -e 'print crypt("pass: wörd", q{$2y$05$abcdefghijklmnopqrstuu})')" >>users
               echo 'plain:{PLAIN}secret' >>users"#,
        );
        both.add_files("users", &[("auth", "users")]);
        let setup = Setup {
            annotations: &[
                ("auth-type", "basic"),
                ("auth-secret", "default/users"),
                ("auth-realm", "Staff only"),
            ],
            location: r#"auth_basic "Staff only"; auth_basic_user_file FOLDER/users; proxy_set_header Authorization "";"#,
            ..Setup::default()
        };
        for user in ["apr1", "1", "5", "6", "sha", "bcrypt"] {
            let [right, wrong] =
                ["pass: wörd", "pass: word"].map(|password| format!("-u '{user}:{password}' /a"));
            both.check(&setup, &[(&wrong, 401), (&right, 200), (&right, 200), (&wrong, 401)]);
        }
        both.check(
            &setup,
            &[
                ("/", 401),
                ("-u plain:secret /", 200),
                ("-u plain: /", 401),
                ("-u nobody:secret /", 401),
                ("-H 'Authorization: Basic !' /", 401),
                ("-H 'Authorization: Bearer a' /", 401),
                ("/other/a", 200),
                ("/other/../a", 401),
            ],
        );
    });
}

#[test]
fn with_satisfy_any_an_address_or_a_password_is_enough() {
    compare(|both| {
        both.run("printf '{PLAIN}secret' >hash; echo 'ann:{PLAIN}secret' >users");
        both.add_files("users", &[("ann", "hash")]);
        let setup = Setup {
            annotations: &[
                ("auth-type", "basic"),
                ("auth-secret", "users"),
                ("auth-secret-type", "auth-map"),
                ("auth-realm", "r"),
                ("satisfy", "any"),
                ("allowlist-source-range", "127.0.0.9"),
            ],
            location: r#"satisfy any; allow 127.0.0.9; deny all; auth_basic r; auth_basic_user_file FOLDER/users;
                         proxy_set_header Authorization "";"#,
            ..Setup::default()
        };
        both.check(
            &setup,
            &[("/", 401), ("--interface 127.0.0.9 /", 200), ("-u ann:secret /", 200)],
        );
    });
}

#[test]
fn digest_authentication_admits_curl_with_the_right_password() {
    compare(|both| {
        both.run(r#"echo "ann:r:$(printf ann:r:secret | md5sum | cut -c-32)" >users"#);
        both.add_files("users", &[("auth", "users")]);
        let ports =
            both.serve(&[("auth-type", "digest"), ("auth-secret", "users"), ("auth-realm", "r")]);
        for (request, status) in [
            ("--digest -u ann:secret /a?b=c,d", "200"),
            ("--digest -u ann:no /", "401"),
            ("-u ann:secret /", "401"),
        ] {
            assert_eq!(both.observe(request, ports)[0], status, "{request}");
        }
    });
}

#[test]
fn auth_url_admits_on_2xx_passes_on_401_and_403_and_else_fails_closed() {
    compare(|both| {
        let setup = Setup {
            annotations: &[
                AUTH_URL,
                ("auth-response-headers", "X-User, X-Role"),
                ("rewrite-target", "/new"),
            ],
            server: &auth_location(""),
            location: r#"auth_request /_auth; auth_request_set $auth_cookie $upstream_http_set_cookie;
                         add_header Set-Cookie $auth_cookie;
                         auth_request_set $user $upstream_http_x_user; proxy_set_header X-User $user;
                         auth_request_set $role $upstream_http_x_role; proxy_set_header X-Role $role;
                         rewrite "(?i)/" /new break;"#,
            ..Setup::default()
        };
        both.check(&setup, &[
            ("-H 'pod-2: 202|X-User: ann|X-Other: 1|Set-Cookie: a=1' -H 'Cookie: s=1' /a?b", 200),
            ("-H 'pod-2: 200|X-User: ann' -H 'X-User: forged' -H 'X-Role: forged' -H 'X_Role: forged' /", 200),
            ("-H 'X-Original-URL: forged' -H 'X-Real-IP: forged' -d upload /", 200),
            ("-H 'pod-2: 401|WWW-Authenticate: Bearer' /", 401),
            ("-H 'pod-2: 403' /", 403),
            ("-H 'pod-2: 302|Location: /login' /", 500),
            ("-H 'pod-2: 404' /", 500),
            ("-H 'pod-2: 503' /", 500),
        ]);
    });
}

#[test]
fn auth_signin_auth_method_and_auth_snippet_shape_the_question_and_the_denial() {
    compare(|both| {
        let snippet = "proxy_set_header X-Tenant $cookie_tenant;";
        let for_backend =
            "auth_request_set $email $upstream_http_x_email; proxy_set_header X-Email $email;";
        let setup = Setup {
            annotations: &[
                AUTH_URL,
                ("auth-method", "POST"),
                ("auth-snippet", snippet),
                ("auth-signin", "https://$host/start?rd=$request_uri"),
                ("configuration-snippet", for_backend),
            ],
            server: &(auth_location(&format!(
                "proxy_method POST; proxy_set_header X-Original-URI $request_uri; proxy_set_header X-Scheme $scheme; {snippet}"
            )) + "location @in { return 302 https://$host/start?rd=$request_uri; }"),
            location: &format!("auth_request /_auth; error_page 401 = @in; {for_backend}"),
            ..Setup::default()
        };
        both.check(
            &setup,
            &[
                ("-b tenant=t -H 'pod-2: 200|X-Email: a@b' /a", 200),
                ("-H 'X-Email: forged' /a", 200),
                ("-H 'pod-2: 401' /a?b=c", 302),
                ("-H 'pod-2: 403' /a", 403),
            ],
        );
    });
}

#[test]
fn client_certificates_guard_the_whole_host_and_are_described_to_the_pod() {
    compare(|both| {
        both.certify("ca", "/O=Shop, Inc./CN=ca", None);
        both.certify("ann", "/C=DE/O=Shop/CN=ann/emailAddress=ann@shop.test", Some("ca"));
        both.certify("bob", "/CN=bob", Some("ca"));
        both.certify("namesake", "/O=Shop, Inc./CN=ca", None);
        both.certify("stranger", "/CN=ann", Some("namesake"));
        both.add_files("ca", &[("ca.crt", "ca.crt")]);
        let by = |name: &str, path: &str| {
            format!("--cert {name}.crt --key {name}.key https://shop.test{path}")
        };
        let forging = "-H 'ssl-client-verify: SUCCESS' https://shop.test/";
        for (mode, further, without, of_bob) in
            [("on", "", 400, 200), ("optional", "", 200, 200), ("on", "CN=ann", 400, 403)]
        {
            let matching = format!(r#"if ($ssl_client_s_dn !~ "{further}") {{ return 403; }}"#);
            let setup = Setup {
                annotations: &[
                    ("auth-tls-secret", "default/ca"),
                    ("auth-tls-verify-client", mode),
                    ("auth-tls-pass-certificate-to-upstream", "true"),
                    ("auth-tls-match-cn", further),
                ],
                server: &format!(
                    "ssl_client_certificate FOLDER/ca.crt; ssl_verify_client {mode}; {}",
                    if further.is_empty() { "" } else { &matching }
                ),
                each_location: "proxy_set_header ssl-client-cert $ssl_client_escaped_cert;
                    proxy_set_header ssl-client-verify $ssl_client_verify;
                    proxy_set_header ssl-client-subject-dn $ssl_client_s_dn;
                    proxy_set_header ssl-client-issuer-dn $ssl_client_i_dn;",
                ..Setup::default()
            };
            both.check(
                &setup,
                &[
                    (&by("ann", "/"), 200),
                    (&by("ann", "/other/a"), 200),
                    (&by("bob", "/"), of_bob),
                    (&by("stranger", "/"), 400),
                    (forging, without),
                    ("https://shop.test/other/a", without),
                    ("https://shop.test/.well-known/acme-challenge/a", without),
                ],
            );
        }
        for (mode, status) in [("off", "200"), ("Off", "200"), ("false", "400"), ("0", "400")] {
            let ports = both.serve(&[("auth-tls-secret", "ca"), ("auth-tls-verify-client", mode)]);
            assert_eq!(both.observe("https://shop.test/", ports)[0], status, "{mode}");
        }
        let ports = both.serve(&[("auth-tls-secret", "ca"), ("ssl-redirect", "true")]);
        for (request, status) in [
            ("/other/a", "308"),
            ("/.well-known/acme-challenge/a", "308"),
            ("-H 'Host: shop.test' https://elsewhere.test/", "421"),
        ] {
            assert_eq!(both.observe(request, ports)[0], status, "{request}");
        }
    });
}

#[test]
fn snippets_set_and_clear_headers() {
    compare(|both| {
        let location = r#"
            # A comment; with a semicolon.
            more_set_headers "X-Frame-Options: DENY" 'X-Id: $req_id-${scheme}s';
            more_set_headers -s '404 500' "X-Failed: yes";
            more_set_headers -t text/plain "X-Plain: $upstream_http_x_a";
            more_clear_headers X-Powered-By 'X-Debug-*';
            add_header X-Good "a \"b\"; c";
            add_header X-Always $http_origin always;
            expires 1h;
            proxy_hide_header X-Hidden;
            proxy_set_header X-Seen "$request_method $host $uri $args $cookie_s $arg_b $http_x_forwarded_proto $remote_addr";
            proxy_set_header Accept "";
            more_set_input_headers "X-Input: 1"; more_clear_input_headers User-Agent;
            proxy_set_header X-Of-Inputs "$http_x_input,$http_user_agent,$remote_user";
            gzip off; proxy_buffering off;"#;
        let server =
            "more_set_headers 'X-Host: 1'; add_header X-Inherited 1; proxy_set_header X-Never 1;";
        let setup = Setup {
            annotations: &[("configuration-snippet", location), ("server-snippet", server)],
            server,
            location,
            ..Setup::default()
        };
        both.check(&setup, &[
            ("-u ann:any -b 's=1; t=2' -H 'X-Forwarded-Proto: x' -H 'Origin: o' /a?b=c", 200),
            ("-H 'pod-1: 200|X-Powered-By: p|X-Debug-A: 1|X-Hidden: 1|X-Good: own|X-Frame-Options: own|X-A: a' /", 200),
            ("-H 'pod-1: 404' -H 'Origin: o' /", 404),
            ("/other/a", 200),
        ]);
    });
}

#[test]
fn snippets_rewrite_and_return() {
    compare(|both| {
        let location = r#"
            rewrite ^/moved/(.*)$ https://new.test/$1 permanent;
            rewrite ^/found(.*)$ /$1? redirect;
            rewrite ^/stay/(.*) /other/$1?from=stay break;
            rewrite ^/go/(.*) /other/$1 last;
            rewrite ^/one/(.*) /two/$1;
            rewrite "^/two/(\w{2})" /other/$1;
            rewrite ^/loop /loop last;
            rewrite ^/(?!other|$)[^.]*\.old$ /new break;"#;
        let server = "rewrite ^/other/home$ /app redirect; rewrite ^/other/back/(.*) /$1;";
        let setup = Setup {
            annotations: &[("configuration-snippet", location), ("server-snippet", server)],
            server,
            location,
            ..Setup::default()
        };
        both.check(
            &setup,
            &[
                ("/plain", 200),
                ("/moved/a%20b?c=d", 301),
                ("/found/elsewhere.test?c=d", 302),
                ("/stay/a?c=d", 200),
                ("-d upload /go/a?c=d", 200),
                ("/one/abc", 200),
                ("/loop", 500),
                ("/a.old", 200),
                ("/other/home", 302),
                ("/other/back/go/home", 200),
            ],
        );
        for (location, status) in [
            ("return 301 https://new.test$request_uri;", 301),
            ("return 307 /a;", 307),
            ("return https://new.test;", 302),
            ("return 403;", 403),
            (r#"default_type application/json; return 200 '{"host": "$host"}\n';"#, 200),
        ] {
            let setup = Setup {
                annotations: &[("configuration-snippet", location)],
                location,
                ..Setup::default()
            };
            both.check(&setup, &[("/a?b", status), ("/other/a", 200)]);
        }
    });
}

#[test]
fn snippets_allow_and_deny_by_the_first_entry_that_has_the_client() {
    compare(|both| {
        let list = "deny 127.0.0.8; allow 127.0.0.8/29; deny all;";
        for (key, server, location, elsewhere) in
            [("configuration-snippet", "", list, 200), ("server-snippet", list, "", 403)]
        {
            both.check(
                &Setup { annotations: &[(key, list)], server, location, ..Setup::default() },
                &[
                    ("--interface 127.0.0.8 /", 403),
                    ("--interface 127.0.0.9 /", 200),
                    ("/", 403),
                    ("/.well-known/acme-challenge/a", 403),
                    ("/other/a", elsewhere),
                ],
            );
        }
    });
}

#[test]
fn a_pods_redirects_and_cookies_are_rewritten() {
    compare(|both| {
        both.cluster.add_data("headers", &[("X-Custom", "$literal\n")]);
        let answers = [
            (
                "-H 'pod-1: 302|Location: http://inner:8080/a%20b?c|Refresh: 1; url=http://inner:8080/b' /",
                302,
            ),
            ("-H 'pod-1: 302|Location: http://else/' /", 302),
            (
                "-H 'pod-1: 200|Set-Cookie: a=1; Domain=.Inner; Path=/app/x; Secure|Set-Cookie: path=/app; path=/else' /",
                200,
            ),
        ];
        for (from, to, domain, path) in [
            ("http://inner:8080/", "https://$host/app/", "inner shop.test", "/app /"),
            ("~*^HTTP://inner[^/]*/(.*)", "/app/$1", "~^.(in)ner$ $1.test", r#"/ "/; HttpOnly""#),
        ] {
            let setup = Setup {
                annotations: &[
                    ("proxy-redirect-from", from),
                    ("proxy-redirect-to", to),
                    ("proxy-cookie-domain", domain),
                    ("proxy-cookie-path", path),
                    ("custom-headers", "default/headers"),
                ],
                http: "geo $dollar { default '$'; }",
                location: &format!(
                    "proxy_redirect {from} {to}; proxy_cookie_domain {domain}; proxy_cookie_path {path};
                     more_set_headers 'X-Custom: ${{dollar}}literal';"
                ),
                ..Setup::default()
            };
            both.check(&setup, &answers);
        }
    });
}

#[test]
fn a_rate_limit_admits_its_burst_and_one_more_for_each_client() {
    compare(|both| {
        let setup = Setup {
            annotations: &[("limit-rpm", "1"), ("limit-burst-multiplier", "2")],
            http: "limit_req_zone $binary_remote_addr zone=z:1m rate=1r/m;",
            location: "limit_req zone=z burst=2 nodelay;",
            ..Setup::default()
        };
        both.check(
            &setup,
            &[
                ("/", 200),
                ("/", 200),
                ("/", 200),
                ("/", 503),
                ("/other/a", 200),
                ("--interface 127.0.0.9 /", 200),
            ],
        );
    });
}

#[test]
fn proxy_next_upstream_repeats_only_what_it_names() {
    compare(|both| {
        for conditions in
            ["error timeout", "http_502 http_404", "error http_502 non_idempotent", "off"]
        {
            let setup = Setup {
                annotations: &[
                    ("proxy-next-upstream", conditions),
                    ("proxy-next-upstream-tries", "2"),
                ],
                // ingress-nginx's balancer offers the same pod again.
                http: "upstream balancer { server POD1 max_fails=0; server POD1 max_fails=0; server POD1 max_fails=0; }",
                location: &format!(
                    "proxy_next_upstream {conditions}; proxy_next_upstream_tries 2;"
                ),
                ..Setup::default()
            };
            both.check(
                &setup,
                &[
                    ("-H 'pod-1: 502' /", 502),
                    ("-H 'pod-1: 503' /", 503),
                    ("-H 'pod-1: close' /", 502),
                    ("-H 'pod-1: 502' -d upload /", 502),
                    ("-H 'pod-1: close' -d upload /", 502),
                ],
            );
        }
    });
}

#[test]
fn custom_http_errors_are_answered_by_the_default_backend() {
    compare(|both| {
        let location = |code: u16| {
            format!(
                "location @{code} {{
                   proxy_http_version 1.1; proxy_set_header X-Code {code}; proxy_set_header X-Format $http_accept;
                   proxy_set_header X-Original-URI $request_uri; proxy_set_header X-Namespace default;
                   proxy_set_header X-Ingress-Name ingress-0; proxy_set_header X-Service-Name 1;
                   proxy_set_header X-Service-Port 80; proxy_set_header X-Forwarded-For $remote_addr;
                   proxy_set_header Host $http_host; {ALSO_FROM_KINDLB} rewrite (.*) / break; proxy_pass http://POD2;
                 }}"
            )
        };
        const ALSO_FROM_KINDLB: &str =
            "proxy_set_header X-Real-IP $remote_addr; proxy_set_header X-Scheme $scheme;
            proxy_set_header X-Forwarded-Proto $scheme;";
        let setup = Setup {
            annotations: &[("custom-http-errors", "404, 502"), ("default-backend", "2")],
            server: &(location(404) + &location(502)),
            location: "proxy_intercept_errors on; error_page 404 = @404; error_page 502 = @502;",
            ..Setup::default()
        };
        both.check(
            &setup,
            &[
                ("-H 'pod-1: 404' -H 'pod-2: 404' -H 'X-Code: 1' /a?b", 404),
                ("-H 'pod-1: 404' /a", 200),
                ("-H 'pod-1: 500' /a", 500),
            ],
        );
    });
}
