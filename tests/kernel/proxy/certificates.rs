//! Certificates as the usual recipes make them, with the real openssl and curl.

use std::path::PathBuf;

use kindlb::model::SourceData;

use super::*;
use crate::sandbox::sh;

/// A folder of keys and certificates.
struct Recipes(PathBuf);

impl Recipes {
    fn new() -> Self {
        Self(sh("mktemp -d").trim().into())
    }

    fn run(&self, script: &str) -> String {
        sh(&format!("cd '{}'; {script}", self.0.display()))
    }

    fn authority(&self, name: &str) {
        self.run(&format!(
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=authority \
             -keyout {name}.key -out {name}.crt"
        ));
    }

    /// OpenSSL makes version 3 from 3.2 on, unless `req` is told otherwise.
    fn version_1(&self, name: &str, key: &str, authority: &str) {
        let signing = format!(
            "-in {name}.csr -CA {authority}.crt -CAkey {authority}.key -set_serial 1 -out {name}.crt"
        );
        self.run(&format!(
            "openssl req -nodes -newkey {key} -subj /CN={name} -keyout {name}.key -out {name}.csr
             openssl req -x509v1 -config /dev/null {signing} || openssl x509 -req {signing}
             openssl x509 -text -in {name}.crt | grep 'Version: 1'"
        ));
    }

    fn secret(&self, certificate: &str, key: &str) -> SourceData {
        let files = [
            ("tls.crt", format!("{certificate}.crt")),
            ("tls.key", format!("{key}.key")),
            ("ca.crt", "ca.crt".into()),
        ];
        SourceData::read(
            files.map(|(entry, file)| (entry.into(), std::fs::read(self.0.join(file)).unwrap())),
        )
    }
}

impl Drop for Recipes {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).ok();
    }
}

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

#[test]
fn version_1_is_served_and_admits_a_client_only_with_the_authoritys_own_signature() {
    sealed(async {
        let recipes = Recipes::new();
        ["ca", "namesake"].into_iter().for_each(|name| recipes.authority(name));
        for (name, key, authority) in [
            ("localhost", "rsa:2048", "ca"),
            ("client", P256, "ca"),
            ("stranger", P256, "namesake"),
        ] {
            recipes.version_1(name, key, authority);
        }
        let secret = recipes.secret("localhost", "localhost");
        let tls = ServerTls {
            certificates: vec![secret.key_pair.unwrap()],
            client_authorities: Some(secret.authorities.unwrap()),
            ..ServerTls::default()
        };
        let gateway = Gateway::new(rule(&Pod::new()));
        gateway.serve_routes(no_routes(String::new()), Some(tls), Default::default());
        for versions in ["--tls-max 1.2", "--tlsv1.3"] {
            for (client, status) in [("client", "404"), ("stranger", "000")] {
                let answer = recipes.run(&format!(
                    "curl -so /dev/null -m 20 -w '%{{http_code}}' --noproxy '*' {versions} --cacert ca.crt \
                     --cert {client}.crt --key {client}.key https://localhost:{} || true",
                    gateway.address.port()
                ));
                assert_eq!(answer, status, "{client} {versions}");
            }
        }
    });
}

#[test]
fn a_key_that_is_anothers_or_on_an_unknown_curve_is_refused_by_name() {
    let recipes = Recipes::new();
    recipes.authority("ca");
    recipes.version_1("usual", P256, "ca");
    recipes.version_1("rare", "ec -pkeyopt ec_paramgen_curve:P-521", "ca");
    assert!(recipes.secret("usual", "ca").key_pair.unwrap_err().contains("does not belong"));
    assert!(recipes.secret("rare", "rare").key_pair.unwrap_err().contains("the curve P-521"));
}
