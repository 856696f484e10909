//! What the pods of an Ingress get of a request's headers and body.

use std::net::SocketAddr;

use kindlb::model::{Ingress, PathType};

use crate::cluster::{TestCluster, annotations, rule};
use crate::sandbox::sealed;
use crate::wire::ask;

fn serve(cluster: &mut TestCluster, pairs: &[(&str, &str)]) -> SocketAddr {
    let rules = vec![rule("", "/", PathType::Prefix, 0)];
    cluster.serve(vec![Ingress { rules, annotations: annotations(pairs), ..Ingress::default() }])
}

fn chunked_upload(headers: &str) -> String {
    format!(
        "POST / HTTP/1.1\r\nhost: h\r\n{headers}transfer-encoding: chunked\r\n\r\n\
         3\r\none\r\n3\r\ntwo\r\n0\r\n\r\n"
    )
}

#[test]
fn a_client_cannot_forge_what_the_proxy_tells_a_pod_in_any_spelling() {
    sealed(async {
        let forged = [
            "X-Forwarded-For",
            "X-Scheme",
            "X-Forwarded-Scheme",
            "Proxy",
            "X_Real_IP",
            "x.forwarded_for",
            "ssl-client-verify",
            "SSL_CLIENT_SUBJECT_DN",
        ];
        let forged: String = forged.map(|name| format!("{name}: forged\r\n")).concat();
        let mut cluster = TestCluster::new();
        let proxy = serve(&mut cluster, &[]);
        let got = ask(proxy, &format!("GET / HTTP/1.1\r\nhost: h\r\n{forged}api_key: 1\r\n\r\n"));
        let got = got.echoed();

        let mut with_forgery = got.headers.iter().filter(|(_, value)| value.contains("forged"));
        assert_eq!(with_forgery.next().unwrap().0, "x-original-forwarded-for", "{got:?}");
        assert_eq!(with_forgery.next(), None);
        assert_eq!(got.header("x-forwarded-for"), Some("127.0.0.1"));
        assert_eq!(got.header("api_key"), Some("1"), "only an Ingress for nginx loses this");
    });
}

#[test]
fn a_chunked_upload_reaches_the_pod_with_its_length() {
    sealed(async {
        let mut cluster = TestCluster::new();
        let got = ask(serve(&mut cluster, &[]), &chunked_upload("")).echoed();
        assert_eq!((&*got.body, got.header("transfer-encoding")), ("onetwo", None));

        let limited = serve(&mut cluster, &[("proxy-body-size", "5")]);
        assert_eq!(ask(limited, &chunked_upload("")).status(), 413);
    });
}

#[test]
fn grpc_and_an_ingress_without_request_buffering_stream_their_uploads() {
    sealed(async {
        let mut cluster = TestCluster::new();
        for (pairs, headers) in [
            (&[("proxy-request-buffering", "Off")][..], ""),
            (&[], "content-type: application/grpc\r\n"),
        ] {
            let unfinished = chunked_upload(headers).replace("0\r\n\r\n", "");
            let got = ask(serve(&mut cluster, pairs), &unfinished).echoed();
            assert_eq!(got.header("transfer-encoding"), Some("chunked"));
        }
    });
}
