//! Annotations for other load balancers, without which a Service behaves differently than its author meant.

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

/// Takes a key in lower case. Returns it as its own project spells it, so that a search of the
/// manifest finds it, and what kindlb does differently.
pub fn foreign_annotation(key: &str) -> Option<(&str, &'static str)> {
    if let Some(known) = ADDRESS_KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key)) {
        return Some((known, "kindlb does not read it; ask for the address with kindlb.dev/ips"));
    }
    let name = CLOUD_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix))?;
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    if has_any(&PROXY_PROTOCOL_WORDS) {
        Some((key, "kindlb sends no PROXY protocol header, so turn that off in the pods"))
    } else if has_any(&TLS_WORDS) {
        Some((key, "kindlb does not terminate TLS, so the pods get it as the client sends it"))
    } else {
        None
    }
}
