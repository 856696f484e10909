//! Sends the same random requests through kindlb and through the real nginx.
//!
//! `KINDLB_SEED` chooses other cases than the usual ones.

mod cases;
mod config;
mod differences;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::{env, fs};

use self::cases::{Manifest, Request};
use self::differences::{Case, Difference, OF_CHOICE, OF_TARGET, differs_in_header, pod};
use crate::cluster::TestCluster;
use crate::sandbox::{sealed, sh, wait_for};
use crate::wire::{Message, ask};

const SETS: u16 = 200;
const REQUESTS_PER_SET: usize = 40;
/// Each set of Ingresses has a port of its own in the one nginx.
const FIRST_PORT: u16 = 2000;
const SAME: &str = "the same";

struct Nginx {
    process: Child,
    folder: PathBuf,
}

impl Nginx {
    fn start(program: &str, sets: &[Vec<Manifest>], pods: &[SocketAddr]) -> Self {
        let folder = env::temp_dir().join(format!("kindlb-nginx-{}", std::process::id()));
        fs::create_dir_all(&folder).unwrap();
        let servers = sets.iter().zip(FIRST_PORT..);
        let servers: String =
            servers.map(|(set, port)| config::server_blocks(set, port, pods)).collect();
        let file = folder.join("nginx.conf");
        fs::write(&file, config::whole(&servers, folder.to_str().unwrap())).unwrap();
        let mut command = Command::new(program);
        command.arg("-c").arg(file).args(["-e", "stderr", "-g", "error_log stderr crit;"]);
        let mut nginx = Self { process: command.spawn().unwrap(), folder };
        wait_for("nginx to listen", || {
            assert_eq!(nginx.process.try_wait().unwrap(), None, "nginx has ended");
            TcpStream::connect(("127.0.0.1", FIRST_PORT + SETS - 1)).is_ok()
        });
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
        fs::remove_dir_all(&self.folder).ok();
    }
}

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
    // It is fetched, if need be, before the test is sealed off.
    let folder = sh(concat!("'", env!("CARGO_MANIFEST_DIR"), "/netns/build' nginx"));
    sealed(async {
        let seed = env::var("KINDLB_SEED").map_or(1, |text| text.parse().unwrap());
        let random = &mut fastrand::Rng::with_seed(seed);
        let sets: Vec<Vec<Manifest>> = (0..SETS).map(|_| cases::manifests(random)).collect();
        let mut cluster = TestCluster::new();
        let program = format!("{}/usr/sbin/nginx", folder.trim());
        let _nginx = Nginx::start(&program, &sets, &cluster.pods);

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
