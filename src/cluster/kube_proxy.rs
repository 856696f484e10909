//! Warns of a kube-proxy that competes with kindlb for its addresses.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};

use super::DEADLINE;
use crate::task::within;

/// Says nothing if the cluster's configuration cannot be read.
pub async fn check(client: &Client, cluster: &str) {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
    let data = within(DEADLINE, maps.get("kube-proxy")).await.ok().and_then(|map| map.data);
    if data.unwrap_or_default().get("config.conf").is_some_and(|config| answers_arp(config)) {
        tracing::warn!(
            "cluster {cluster}: kube-proxy runs in IPVS mode without strictARP, so nodes answer ARP for passthrough addresses, \
             and before Kubernetes 1.30 for all; traffic may then bypass kindlb; set ipvs.strictARP to true"
        );
    }
}

/// kubeadm writes the configuration, always in this layout.
fn answers_arp(config: &str) -> bool {
    let has = |wanted: &str| config.lines().any(|line| line.trim().replace('"', "") == wanted);
    has("mode: ipvs") && !has("strictARP: true")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ipvs_without_strict_arp_competes_for_an_address() {
        let config = |mode, strict| {
            format!("ipvs:\n  strictARP: {strict}\nkind: KubeProxyConfiguration\nmode: {mode}\n")
        };
        assert!(answers_arp(&config("ipvs", false)) && answers_arp(&config("\"ipvs\"", false)));
        assert!(!answers_arp(&config("ipvs", true)) && !answers_arp(&config("iptables", false)));
    }
}
