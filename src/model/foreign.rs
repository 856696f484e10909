//! Annotations for other load balancers, without which a Service behaves differently than its author meant.

use std::collections::BTreeMap;

use super::disturbance::ProxyProtocol;
use super::text::entries;

/// Every cloud has its own spelling, but they all use one of these prefixes.
const CLOUD_PREFIXES: [&str; 5] = [
    "service.beta.kubernetes.io/",
    "service.kubernetes.io/",
    "load-balancer.hetzner.cloud/",
    "loadbalancer.openstack.org/",
    "oci-network-load-balancer.oraclecloud.com/",
];
const PROXY_PROTOCOL_WORDS: [&str; 3] = ["proxy-protocol", "proxyprotocol", "ppv2"];
const TLS_WORDS: [&str; 5] =
    ["ssl-cert", "certificate", "cert-id", "tls-secret", "tls-container-ref"];
const ADDRESS_KEYS: [&str; 3] =
    ["lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips", "kube-vip.io/loadbalancerIPs"];

const AWS_HEADER: &str = "service.beta.kubernetes.io/aws-load-balancer-proxy-protocol";
const AWS_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";
const AWS_ATTRIBUTES: &str = "service.beta.kubernetes.io/aws-load-balancer-target-group-attributes";
const DIGITAL_OCEAN_HEADER: &str =
    "service.beta.kubernetes.io/do-loadbalancer-enable-proxy-protocol";
const HETZNER_HEADER: &str = "load-balancer.hetzner.cloud/uses-proxyprotocol";
/// The keys that [`clouds_proxy_protocol`] reads.
pub const CLOUD_HEADER_KEYS: [&str; 5] =
    [AWS_HEADER, AWS_TYPE, AWS_ATTRIBUTES, DIGITAL_OCEAN_HEADER, HETZNER_HEADER];

/// Returns the header that AWS, DigitalOcean or Hetzner would send for a Service's annotations.
pub fn clouds_proxy_protocol(
    annotations: &BTreeMap<String, String>,
    class: Option<&str>,
) -> Option<ProxyProtocol> {
    let value = |key| annotations.get(key).map(|own| own.trim().to_ascii_lowercase());
    let is_on = |key| value(key).is_some_and(|own| ["*", "true", "t", "1"].contains(&&*own));
    let has_attribute = value(AWS_ATTRIBUTES).is_some_and(|list| {
        entries(&list).any(|entry| entry.replace(' ', "") == "proxy_protocol_v2.enabled=true")
    });
    // A Classic Load Balancer sends version 1, and a Network Load Balancer version 2.
    let is_nlb = value(AWS_TYPE).is_some_and(|own| own == "external" || own.starts_with("nlb"))
        || class.is_some_and(|class| class.ends_with("/nlb"));
    if has_attribute || (is_on(AWS_HEADER) && is_nlb) || is_on(HETZNER_HEADER) {
        return Some(ProxyProtocol::V2);
    }
    (is_on(AWS_HEADER) || is_on(DIGITAL_OCEAN_HEADER)).then_some(ProxyProtocol::V1)
}

/// Tells whether the key asks some cloud for the PROXY protocol.
pub fn is_about_proxy_protocol(key: &str) -> bool {
    PROXY_PROTOCOL_WORDS.iter().any(|word| key.contains(word))
}

/// Takes a key in lower case. Returns it as its own project spells it, so that a search of the
/// manifest finds it, and what kindlb does differently.
pub fn foreign_annotation(key: &str) -> Option<(&str, &'static str)> {
    if let Some(known) = ADDRESS_KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key)) {
        return Some((known, "kindlb does not read it; ask for the address with kindlb.dev/ips"));
    }
    let name = CLOUD_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix))?;
    let effect = if is_about_proxy_protocol(name) {
        "kindlb sends no PROXY header for it; set kindlb.dev/proxy-protocol to v1 or v2"
    } else if TLS_WORDS.iter().any(|word| name.contains(word)) {
        "kindlb does not terminate TLS, so the pods get it as the client sends it"
    } else {
        return None;
    };
    Some((key, effect))
}
