//! Serves one host by kindlb's annotations and by nginx's directives, and compares all that curl and the pods get.

use std::fs;
use std::net::SocketAddr;

use kindlb::model::{Ingress, IngressTls};

use super::config::HEADERS;
use super::process::Nginx;
use crate::cluster::TestCluster;
use crate::sandbox::sh;
use crate::site::ingress;
use crate::wire::Message;

const HTTP_PORT: u16 = 8000;
const HTTPS_PORT: u16 = 8443;
/// Of a response's headers, these tell only who has made it.
const OWN_HEADERS: [&str; 7] = [
    "connection",
    "content-length",
    "content-type",
    "date",
    "expires",
    "server",
    "x-content-type-options",
];

/// `/` leads to the pod 1, and has the annotations. `/other` is another Ingress's, and leads to the pod 3.
#[derive(Default)]
pub struct Setup<'a> {
    pub annotations: &'a [(&'a str, &'a str)],
    /// What ingress-nginx's template makes of them, in each block. `POD2` stands for that pod's address.
    pub http: &'a str,
    pub server: &'a str,
    pub location: &'a str,
    /// Both locations get these directives.
    pub each_location: &'a str,
}

pub struct Comparison {
    pub cluster: TestCluster,
    installed: String,
    /// It has the files of the Secrets, and the clients' certificates.
    folder: String,
}

impl Comparison {
    pub fn new(installed: String) -> Self {
        let mut made =
            Self { cluster: TestCluster::new(), installed, folder: sh("mktemp -d").trim().into() };
        made.certify("server", "/CN=shop.test", None);
        made.add_files("server", &[("tls.crt", "server.crt"), ("tls.key", "server.key")]);
        made
    }

    pub fn run(&self, script: &str) -> String {
        sh(&format!("cd '{}'; {script}", self.folder))
    }

    /// Makes NAME.crt and NAME.key.
    pub fn certify(&self, name: &str, subject: &str, authority: Option<&str>) {
        let signing = authority
            .map(|ca| format!("-CA {ca}.crt -CAkey {ca}.key -addext basicConstraints=CA:FALSE"));
        self.run(&format!(
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj '{subject}' \
             -keyout {name}.key -out {name}.crt {}",
            signing.unwrap_or_default()
        ));
    }

    /// Makes a Secret of files, each with its key.
    pub fn add_files(&mut self, name: &str, files: &[(&str, &str)]) {
        let texts = Vec::from_iter(files.iter().map(|(_, file)| self.run(&format!("cat {file}"))));
        let entries =
            Vec::from_iter(files.iter().zip(&texts).map(|((key, _), text)| (*key, text.as_str())));
        self.cluster.add_data(name, &entries);
    }

    /// Each request is curl's arguments, ending in a URL or a path, with the status that both must give.
    #[track_caller]
    pub fn check(&mut self, setup: &Setup<'_>, requests: &[(&str, u16)]) {
        let _nginx = Nginx::start(&self.installed, &self.configuration(setup), HTTPS_PORT);
        let ours = self.serve(setup.annotations);
        let theirs = [HTTP_PORT, HTTPS_PORT].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        for (request, status) in requests {
            let [theirs, ours] = [theirs, ours].map(|ports| self.observe(request, ports));
            assert_eq!(ours, theirs, "kindlb, and nginx: {request} with {:?}", setup.annotations);
            assert_eq!(ours[0], status.to_string(), "{request} with {:?}", setup.annotations);
        }
    }

    pub fn serve(&mut self, annotations: &[(&str, &str)]) -> [SocketAddr; 2] {
        let without_redirect = [("ssl-redirect", "false")];
        let tls =
            vec![IngressTls { hosts: vec!["shop.test".into()], secret: Some("server".into()) }];
        let main = Ingress {
            tls,
            ..ingress(&[("shop.test/", 1)], &[&without_redirect, annotations].concat())
        };
        let http =
            self.cluster.serve(vec![main, ingress(&[("shop.test/other", 3)], &without_redirect)]);
        [http, self.cluster.https.unwrap()]
    }

    fn configuration(
        &self,
        Setup { http, server, location, each_location, .. }: &Setup<'_>,
    ) -> String {
        let headers = HEADERS.replace("Port 80", "Port $port") + each_location;
        let mut text = format!(
            "map $scheme $port {{ http 80; https 443; }} {http}
             server {{
               listen 127.0.0.1:{HTTP_PORT}; listen 127.0.0.1:{HTTPS_PORT} ssl;
               ssl_certificate FOLDER/server.crt; ssl_certificate_key FOLDER/server.key;
               {server}
               location / {{ {headers} {location}\n proxy_pass http://POD1; }}
               location /other/ {{ {headers} proxy_pass http://POD3; }}
             }}"
        );
        if http.contains("upstream ") {
            text = text.replace("http://POD1", "http://balancer");
        }
        for (number, pod) in self.cluster.pods.iter().enumerate().take(10) {
            text = text.replace(&format!("POD{number}"), &pod.to_string());
        }
        text.replace("FOLDER", &self.folder)
    }

    /// Returns the status, the response's headers, and each request that a pod has got, line by line.
    pub fn observe(&self, request: &str, [http, https]: [SocketAddr; 2]) -> Vec<String> {
        let (arguments, url) = request.rsplit_once(' ').unwrap_or(("", request));
        let origin = if url.starts_with('/') { "http://shop.test" } else { "" };
        let heads = self.run(&format!(
            "curl -sSk -m 20 --http1.1 --noproxy '*' --path-as-is --dump-header - --output body -H 'X-Request-ID: 7' \
             --connect-to :80:{http} --connect-to :443:{https} {arguments} '{origin}{url}'"
        ));
        let head = heads.trim_end().rsplit("\r\n\r\n").next().unwrap();
        let response = Message::read(&mut head.as_bytes()).unwrap();
        let mut lines = vec![response.status().to_string()];
        let relevant =
            response.headers.iter().filter(|(name, _)| !OWN_HEADERS.contains(&name.as_str()));
        lines.extend(relevant.map(|(name, value)| format!("response has {name}: {value}")));
        if response.status() < 300 && response.header("pod").is_none() {
            lines.push(format!("{:?} {}", response.header("content-type"), self.run("cat body")));
        }
        for (pod, got) in self.cluster.received.lock().unwrap().drain(..) {
            lines.push(format!(
                "pod {pod} gets {} {}",
                got.first_line.rsplit_once(' ').unwrap().0,
                got.body
            ));
            let relevant = got.headers.iter().filter(|(name, _)| is_compared(pod, name));
            lines.extend(relevant.map(|(name, value)| format!("pod {pod} gets {name}: {value}")));
        }
        lines
    }
}

/// The pod 2 authenticates or makes error pages. From kindlb it gets all the headers about the
/// client's connection, and from nginx only some, beside any that the client has made up.
fn is_compared(pod: usize, header: &str) -> bool {
    let only_ours = ["x-forwarded-host", "x-forwarded-port", "x-forwarded-scheme", "cdn-loop"];
    header != "connection" && !(pod == 2 && only_ours.contains(&header))
}

impl Drop for Comparison {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}
