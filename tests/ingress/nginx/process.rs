//! Debian's nginx, with the module headers-more.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::{env, fs};

use crate::sandbox::{sh, wait_for};

pub struct Nginx {
    process: Child,
    folder: PathBuf,
}

impl Nginx {
    /// Returns its folder. It is fetched if need be, so call this before the test is sealed off.
    pub fn install() -> String {
        sh(concat!("'", env!("CARGO_MANIFEST_DIR"), "/netns/build' nginx")).trim().to_owned()
    }

    /// `http` is the inside of that block, and listens on `port` last.
    pub fn start(installed: &str, http: &str, port: u16) -> Self {
        let folder = env::temp_dir().join(format!("kindlb-nginx-{}-{port}", std::process::id()));
        fs::create_dir_all(&folder).unwrap();
        let (file, written) = (folder.join("nginx.conf"), folder.display());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path {written};"))
            .concat();
        let whole = format!(
            "load_module {installed}/usr/lib/nginx/modules/ngx_http_headers_more_filter_module.so;
             daemon off; master_process off; user root root; pid {written}/pid;
             events {{ worker_connections 4096; }}
             http {{
               access_log off; port_in_redirect off; default_type text/html; {temporary}
               map $http_x_request_id $req_id {{ default $http_x_request_id; '' $request_id; }}
               {http}
             }}"
        );
        fs::write(&file, whole).unwrap();
        let mut command = Command::new(format!("{installed}/usr/sbin/nginx"));
        command.arg("-c").arg(file).args(["-e", "stderr", "-g", "error_log stderr crit;"]);
        let mut nginx = Self { process: command.spawn().unwrap(), folder };
        wait_for("nginx to listen", || {
            assert_eq!(nginx.process.try_wait().unwrap(), None, "nginx has ended");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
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
