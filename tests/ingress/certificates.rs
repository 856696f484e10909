//! Which hosts kindlb's own authority signs for, as curl with OpenSSL judges it.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use kindlb::authority::Authority;
use kindlb::model::{Ingress, IngressTls};
use time::OffsetDateTime;

use crate::cluster::TestCluster;
use crate::sandbox::sealed;
use crate::site::ingress;

/// Returns the hosts that a client which trusts only the authority can open.
fn trusted_among<'a>(
    mut cluster: TestCluster,
    ingresses: Vec<Ingress>,
    hosts: &[&'a str],
) -> Vec<&'a str> {
    let authority = Authority::generate(&["corp.example".into()], OffsetDateTime::now_utc());
    let (authority, file) = (authority.unwrap(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, &authority.root.pem).unwrap();
    cluster.proxy.sign_with(Arc::new(authority));
    cluster.add_data("empty", &[]);
    cluster.serve(ingresses);
    let is_trusted = |host: &&str| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--max-time", "10", "--noproxy", "*", "--cacert"]).arg(file.path());
        curl.args(["--connect-to", &format!("::{}", cluster.https.unwrap())]);
        match curl.arg(format!("https://{host}/")).output().unwrap().status.code() {
            Some(0) => true,
            Some(60) => false,
            other => panic!("{host}: curl exited {other:?}, and not for the certificate"),
        }
    };
    hosts.iter().copied().filter(is_trusted).collect()
}

fn with_secret(host: &str, secret: &str) -> Ingress {
    let tls = vec![IngressTls { hosts: vec![host.into()], secret: Some(secret.into()) }];
    Ingress { tls, ..ingress(&[(&format!("{host}/"), 1)], &[]) }
}

#[test]
fn it_signs_for_the_served_hosts_in_its_domains() {
    sealed(async {
        let rules = ["shop.test/", "*.shop.test/", "a.localhost/", "a.corp.example/", "a.example/"];
        let ingresses =
            vec![ingress(&rules.map(|rule| (rule, 1)), &[]), with_secret("lost.test", "empty")];
        let signed = ["Shop.Test", "pr-17.shop.test", "a.localhost", "a.corp.example", "lost.test"];
        let hosts = [&signed[..], &["other.test", "a.b.shop.test", "a.example", "127.0.0.1"]];
        assert_eq!(trusted_among(TestCluster::new(), ingresses, &hosts.concat()), signed);
    });
}

#[test]
fn a_rule_without_a_host_serves_every_name_in_those_domains() {
    sealed(async {
        let (ingresses, hosts) = (vec![ingress(&[("/", 1)], &[])], ["any.test", "any.example"]);
        assert_eq!(trusted_among(TestCluster::new(), ingresses, &hosts), ["any.test"]);
    });
}

#[test]
fn a_secret_wins_also_by_a_wildcard() {
    sealed(async {
        let own = rcgen::generate_simple_self_signed(["*.shop.test".to_owned()]).unwrap();
        let mut cluster = TestCluster::new();
        let (chain, key) = (own.cert.pem(), own.signing_key.serialize_pem());
        cluster.add_data("own", &[("tls.crt", &chain), ("tls.key", &key)]);
        let ingresses = vec![
            with_secret("*.shop.test", "own"),
            with_secret("b.shop.test", "empty"),
            ingress(&[("a.shop.test/", 1), ("shop.test/", 1)], &[]),
        ];
        let hosts = ["a.shop.test", "b.shop.test", "c.shop.test", "shop.test"];
        assert_eq!(trusted_among(cluster, ingresses, &hosts), ["shop.test"]);
    });
}
