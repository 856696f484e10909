//! The annotations with which other Ingress controllers restrict access. kindlb implements none of
//! them, so an Ingress that has one is closed. Each key is from its controller's source or manual.

use super::text::{entries, fits};

/// What a guard applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardScope {
    /// The paths of its own Ingress.
    Paths,
    /// Each host of its Ingress, whichever Ingress has the path.
    Hosts,
}

/// A key that ends in `*` stands for all that begin like it.
struct Controller {
    prefixes: &'static [&'static str],
    for_paths: &'static [&'static str],
    for_hosts: &'static [&'static str],
}

#[rustfmt::skip]
const CONTROLLERS: [Controller; 14] = [
    // These read each other's keys under the first prefix, so they are one list.
    Controller {
        prefixes: &[
            "ingress.kubernetes.io/", "haproxy-ingress.github.io/", "haproxy.org/", "haproxy.com/",
            "traefik.ingress.kubernetes.io/", "higress.io/", "mse.ingress.kubernetes.io/",
            "k8s.apisix.apache.org/",
        ],
        for_paths: &[
            "auth-type", "auth-secret", "auth-url", "auth-uri", "oauth", "waf", "enable-csrf",
            "whitelist-source-range", "allowlist-source-range", "whitelist", "allow-list",
            "blacklist-source-range", "denylist-source-range", "blocklist-source-range", "blacklist",
            "deny-list", "http-allow-methods", "http-block-methods", "http-header-match*",
            "secure-verify-*", "server-ca", "proxy-ssl-verify", "configuration-snippet",
            "config-backend", "backend-config-snippet", "cr-backend", "plugin-config-name",
            "router.middlewares",
        ],
        for_hosts: &[
            "auth-tls-secret", "server-snippet", "router.tls.options",
            "domain-whitelist-source-range", "domain-blacklist-source-range",
        ],
    },
    Controller {
        prefixes: &["nginx.org/", "nginx.com/"],
        for_paths: &["basic-auth-secret", "jwt-key", "policies", "location-snippets"],
        for_hosts: &["server-snippets"],
    },
    Controller { prefixes: &["appprotect.f5.com/"], for_paths: &["app-protect-enable"], for_hosts: &[] },
    Controller {
        prefixes: &["konghq.com/"],
        for_paths: &["plugins", "methods", "headers.*"],
        for_hosts: &[],
    },
    Controller { prefixes: &["plugins.konghq.com"], for_paths: &[""], for_hosts: &[] },
    Controller {
        prefixes: &["alb.ingress.kubernetes.io/"],
        for_paths: &[
            "auth-type", "jwt-validation", "mutual-authentication", "inbound-cidrs",
            "security-groups", "security-group-prefix-lists", "frontend-nlb-security-groups",
            "wafv2-acl-*", "waf-acl-id", "web-acl-id", "conditions.*",
        ],
        for_hosts: &[],
    },
    Controller {
        prefixes: &["appgw.ingress.kubernetes.io/"],
        for_paths: &["waf-policy-for-path", "appgw-trusted-root-certificate"],
        for_hosts: &["appgw-ssl-profile"],
    },
    Controller {
        prefixes: &["haproxy.router.openshift.io/"],
        for_paths: &["ip_allowlist", "ip_whitelist"],
        for_hosts: &[],
    },
    Controller {
        prefixes: &["route.openshift.io/"],
        for_paths: &["destination-ca-certificate-secret"],
        for_hosts: &[],
    },
    Controller {
        prefixes: &["ingress.pomerium.io/"],
        for_paths: &[
            "policy", "allowed_*", "allow_any_authenticated_user",
            "tls_downstream_client_ca_secret", "tls_custom_ca_secret",
        ],
        for_hosts: &[],
    },
    Controller {
        prefixes: &["zalando.org/"],
        for_paths: &["skipper-filter", "skipper-predicate", "skipper-routes"],
        for_hosts: &[],
    },
    Controller {
        prefixes: &["k8s.ngrok.com/", "ngrok.com/"],
        for_paths: &["traffic-policy", "modules", "ip-policies", "webhook-verification-*"],
        for_hosts: &[],
    },
    Controller {
        prefixes: &["ingress.citrix.com/"],
        for_paths: &["auth_crd", "waf_crd", "bot_crd", "rewrite-responder_crd", "backend-ca-secret"],
        for_hosts: &["ca-secret"],
    },
    Controller {
        prefixes: &["bunkerweb.io/"],
        for_paths: &["use_auth_basic", "use_antibot", "use_modsecurity", "use_crowdsec"],
        for_hosts: &[],
    },
];

/// Returns what another controller's annotation guards, if anything. `key` is in lower case.
pub fn foreign_guard(key: &str, value: &str) -> Option<GuardScope> {
    let scope = CONTROLLERS.iter().find_map(|controller| {
        let name = controller.prefixes.iter().find_map(|prefix| key.strip_prefix(prefix))?;
        let is_it = |known: &&str| fits(name, known);
        let for_paths = controller.for_paths.iter().any(is_it).then_some(GuardScope::Paths);
        for_paths.or(controller.for_hosts.iter().any(is_it).then_some(GuardScope::Hosts))
    });
    scope.filter(|_| !is_switched_off(key, &value.trim().to_ascii_lowercase()))
}

fn is_switched_off(key: &str, value: &str) -> bool {
    let is_allow_list = ["whitelist", "allowlist", "allow-list", "inbound-cidrs"]
        .iter()
        .any(|word| key.contains(word));
    let mut ranges = entries(value).flat_map(str::split_whitespace);
    ["", "none", "false", "off", "no"].contains(&value)
        || (is_allow_list && ranges.all(|range| ["0.0.0.0/0", "::/0"].contains(&range)))
}
