//! Sends the same random requests through kindlb and through the real nginx.
//!
//! `KINDLB_SEED` chooses other cases than the usual ones.
//!
//! It makes 200 sets of Ingresses, and sends 40 spellings of requests to each, in about ten seconds. Both
//! must choose the same pod and send it the same path and headers, unless `differences.rs` has the reason.
//! No reason lets kindlb serve what nginx forbids.
//!
//! nginx runs without ingress-nginx's Lua, so TLS, redirects, canaries and affinity are not compared.
//! Digest authentication, `upstream-hash-by`, `server-alias` and `proxy-ssl-*` are tested without nginx.

mod annotations;
mod cases;
mod comparison;
mod config;
mod differences;
mod process;

use std::collections::BTreeMap;
use std::env;

use self::cases::{Manifest, Request};
use self::differences::{Case, Difference, OF_CHOICE, OF_TARGET, differs_in_header, pod};
use self::process::Nginx;
use crate::cluster::TestCluster;
use crate::sandbox::sealed;
use crate::wire::{Message, ask};

const SETS: u16 = 200;
const REQUESTS_PER_SET: usize = 40;
/// Each set of Ingresses has a port of its own in the one nginx.
const FIRST_PORT: u16 = 2000;
const SAME: &str = "the same";

/// Returns the reason why the two answers may be as they are, or else the fault.
fn judge(case: &Case) -> Result<&'static str, &'static str> {
    let listed = |differences: &[Difference]| {
        differences.iter().find(|(_, applies)| applies(case)).map(|(reason, _)| *reason)
    };
    let is_refused = |answer: &Message| answer.status() >= 400;
    if is_refused(&case.nginx) && case.nginx.status() != 404 {
        return if is_refused(&case.kindlb) { Ok(SAME) } else { Err("nginx refuses it") };
    }
    if case.nginx.status() == 301 || pod(&case.nginx) != pod(&case.kindlb) {
        return listed(&OF_CHOICE).ok_or("the backends differ");
    }
    if is_refused(&case.nginx) {
        return Ok(SAME);
    }
    let [mut theirs, mut ours] = [&case.nginx, &case.kindlb].map(Message::echoed);
    for got in [&mut theirs, &mut ours] {
        got.headers.retain(|(name, _)| !differs_in_header(name, case.request));
    }
    if theirs.headers != ours.headers {
        return Err("the headers differ");
    }
    if theirs.target() == ours.target() {
        return Ok(SAME);
    }
    listed(&OF_TARGET).ok_or("the paths differ")
}

#[test]
fn kindlb_serves_what_nginx_serves_and_nothing_that_it_refuses() {
    let installed = Nginx::install();
    sealed(async {
        let seed = env::var("KINDLB_SEED").map_or(1, |text| text.parse().unwrap());
        let random = &mut fastrand::Rng::with_seed(seed);
        let sets: Vec<Vec<Manifest>> = (0..SETS).map(|_| cases::manifests(random)).collect();
        let mut cluster = TestCluster::new();
        let servers = sets.iter().zip(FIRST_PORT..);
        let servers: String =
            servers.map(|(set, port)| config::server_blocks(set, port, &cluster.pods)).collect();
        let _nginx = Nginx::start(
            &installed,
            &format!("{} {servers}", config::HEADERS),
            FIRST_PORT + SETS - 1,
        );

        let (mut verdicts, mut examples, mut served) = (BTreeMap::new(), String::new(), 0);
        for (manifests, port) in sets.iter().zip(FIRST_PORT..) {
            let proxy = cluster.serve(manifests.iter().map(Manifest::to_ingress).collect());
            for _ in 0..REQUESTS_PER_SET {
                let request = &Request::new(random);
                let nginx = ask(([127, 0, 0, 1], port).into(), &request.text());
                let case = Case { manifests, request, nginx, kindlb: ask(proxy, &request.text()) };
                served += usize::from(pod(&case.kindlb).is_some());
                let verdict = judge(&case);
                let count: &mut usize = verdicts.entry(verdict).or_default();
                *count += 1;
                if let (Err(fault), ..=2) = (verdict, *count) {
                    let Case { nginx, kindlb, .. } = case;
                    examples += &format!(
                        "\n{fault}\n{manifests:?}\n{request:?}\nnginx: {nginx:?}\nkindlb: {kindlb:?}\n"
                    );
                }
            }
        }
        assert!(examples.is_empty(), "{examples}\n{verdicts:#?}");
        let all = usize::from(SETS) * REQUESTS_PER_SET;
        assert!(served > all / 8 && verdicts[&Ok(SAME)] > all * 3 / 4, "{served} {verdicts:#?}");
    });
}
