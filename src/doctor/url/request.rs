//! Sends the GET, and judges its answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ::url::{Position, Url};
use anyhow::{Context, Result};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{ACCEPT, HOST, LOCATION, SERVER, USER_AGENT};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::UnixTime;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::certificate;
use super::handshake::Handshake;
use super::name::host_of;
use crate::doctor::{Diagnosis, Finding};
use crate::error::describe;
use crate::task::{spawn, within};

/// For the connection, the handshake and the answer together.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The proxy shortens its causes to 1,000 characters.
const LONGEST_CAUSE: usize = 8 * 1024;

pub struct Redirect {
    pub location: Url,
    /// The proxy has made it, and not the app.
    pub is_kindlbs: bool,
}

struct Answer {
    status: StatusCode,
    location: Option<String>,
    /// The body of an answer that the proxy has made itself.
    own_body: Option<String>,
}

/// `socket` must be kindlb's. Returns `None` if the request has failed, and else any redirect.
pub async fn get(
    diagnosis: &mut Diagnosis,
    url: &Url,
    socket: SocketAddr,
) -> Option<Option<Redirect>> {
    let handshake = Arc::new(Handshake::default());
    let sending = connect_and_send(diagnosis, url, socket, handshake.clone());
    let (finding, redirect) = match within(TIMEOUT, sending).await {
        Ok(answer) => judge(url, answer),
        Err(error) if handshake.lacked_certificate(&error) => {
            let detail = "the server wants a client certificate, so the app was not reached";
            let help = "send the request with `curl --cert FILE --key FILE`".to_owned();
            (Finding::warning(detail, Some(help)), None)
        }
        Err(error) => {
            let scheme = url.scheme().to_ascii_uppercase();
            let help = format!("check that the app speaks {scheme} on this port, and see its log");
            (Finding::failed(format!("{socket}: {}", describe(&error)), help), None)
        }
    };
    diagnosis.note("request", url, finding).map(|()| redirect)
}

async fn connect_and_send(
    diagnosis: &mut Diagnosis,
    url: &Url,
    socket: SocketAddr,
    handshake: Arc<Handshake>,
) -> Result<Answer> {
    let stream = TcpStream::connect(socket).await.context("cannot connect")?;
    if url.scheme() != "https" {
        return send(url, stream).await;
    }
    let host = host_of(url);
    let name = host.trim_matches(['[', ']']);
    let stream = handshake.run(name, stream).await.context("the TLS handshake has failed")?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    let trusted = rustls_native_certs::load_native_certs().certs;
    diagnosis.note(
        "certificate",
        &host,
        certificate::judge(chain, name, &trusted, UnixTime::now()),
    );
    send(url, stream).await
}

async fn send(
    url: &Url,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Answer> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, "kindlb-doctor")
        .header(ACCEPT, "*/*")
        .body(Empty::<Bytes>::new())?;
    // The request is queued first, or an alert that has already arrived would not be its error.
    let response = sender.send_request(request);
    let _connection = spawn(connection);
    let (head, body) = response.await?.into_parts();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    // An app's body is never read, because it may have no end.
    let mut own_body = None;
    if head.headers.get(SERVER).is_some_and(|server| server == "kindlb") {
        let read = Limited::new(body, LONGEST_CAUSE).collect().await;
        own_body = read.ok().map(|body| text(&body.to_bytes()));
    }
    let location = head.headers.get(LOCATION).map(|value| text(value.as_bytes()));
    Ok(Answer { status: head.status, location, own_body })
}

fn judge(url: &Url, Answer { status, location, own_body }: Answer) -> (Finding, Option<Redirect>) {
    let cause = own_body.as_ref().and_then(|body| body.trim_end().strip_prefix("kindlb: "));
    let finding = match (cause, location.filter(|_| status.is_redirection())) {
        (Some(cause), _) => {
            Finding::failed(format!("kindlb answers {status}: {cause}"), help_for(status))
        }
        (None, Some(location)) => match url.join(&location) {
            Ok(mut location) => {
                // Credentials are neither sent nor shown.
                location.set_username("").and(location.set_password(None)).ok();
                location.set_fragment(None);
                let finding = Finding::ok(format!("{status}, to {location}"));
                return (finding, Some(Redirect { location, is_kindlbs: own_body.is_some() }));
            }
            Err(error) => Finding::failed(
                format!("{status}, to {location:?}, which is no URL ({error})"),
                "correct the redirect in the app, the route or the Ingress",
            ),
        },
        (None, None) if status.is_server_error() => Finding::failed(
            format!("the app answers {status}"),
            "the way to it works, so see its log with `kubectl logs`",
        ),
        (None, None) if status.is_client_error() => {
            Finding::warning(format!("the app answers {status}"), None)
        }
        (None, None) => Finding::ok(format!("the app answers {status}")),
    };
    (finding, None)
}

fn help_for(status: StatusCode) -> &'static str {
    match status {
        StatusCode::FORBIDDEN => "add this machine's address to the source ranges",
        StatusCode::BAD_GATEWAY => {
            "check that the pods listen on the targetPort; `kubectl describe service` shows it"
        }
        StatusCode::SERVICE_UNAVAILABLE => {
            "see the backend with `kubectl describe service`, and its pods with `kubectl get pods`"
        }
        StatusCode::GATEWAY_TIMEOUT => {
            "check the rule's timeouts, and that no NetworkPolicy keeps out the network's gateway"
        }
        _ => "see the route or the Ingress with `kubectl describe`",
    }
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::PrivateKeyDer;
    use rustls::server::WebPkiClientVerifier;
    use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion, version};
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::doctor::Status;
    use crate::model::crypto;

    /// The server asks for a client certificate, and hangs up on a client that it has admitted.
    async fn blames_certificate(
        version: &'static SupportedProtocolVersion,
        is_optional: bool,
    ) -> bool {
        let made = rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone()).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto());
        let verifier = if is_optional { verifier.allow_unauthenticated() } else { verifier };
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(vec![made.cert.der().clone()], key)
            .unwrap();
        let (client, mut server) = tokio::io::duplex(1 << 16);
        let _server = spawn(async move {
            let acceptor = TlsAcceptor::from(Arc::new(config));
            if acceptor.accept(&mut server).await.is_err() {
                std::future::pending::<()>().await;
            }
        });
        let (handshake, url) =
            (Arc::new(Handshake::default()), "https://shop.test".parse().unwrap());
        let sending = async { send(&url, handshake.clone().run("shop.test", client).await?).await };
        handshake.lacked_certificate(&sending.await.err().unwrap())
    }

    #[tokio::test]
    async fn only_a_server_that_insists_on_a_client_certificate_excuses_a_failure() {
        for version in [&version::TLS12, &version::TLS13] {
            assert!(blames_certificate(version, false).await, "{version:?}");
            assert!(!blames_certificate(version, true).await, "{version:?}");
        }
    }

    fn judged(status: u16, location: Option<&str>, own_body: Option<&str>) -> (Finding, String) {
        let (location, own_body) = (location.map(Into::into), own_body.map(Into::into));
        let answer = Answer { status: status.try_into().unwrap(), location, own_body };
        let (finding, redirect) = judge(&"http://shop.test:8080/a/b".parse().unwrap(), answer);
        (finding, redirect.map(|redirect| redirect.location.into()).unwrap_or_default())
    }

    #[test]
    fn an_error_of_the_proxy_or_of_a_server_fails_and_one_of_the_client_warns() {
        for (status, own_body, expected) in [
            (200, None, (Status::Ok, false)),
            (401, None, (Status::Ok, true)),
            (500, None, (Status::Failed, false)),
            (403, Some("kindlb: kept out\n"), (Status::Failed, false)),
        ] {
            let (finding, _) = judged(status, None, own_body);
            assert_eq!((finding.status, finding.warning), expected, "{status}");
        }
    }

    #[test]
    fn a_location_is_read_as_a_browser_reads_it() {
        for (location, expected) in [
            ("../login?next=b#top", "http://shop.test:8080/login?next=b"),
            ("//user:secret@OTHER.test", "http://other.test/"),
            ("http://[", ""),
        ] {
            assert_eq!(judged(302, Some(location), None).1, expected);
        }
        assert_eq!(judged(201, Some("/made"), None).1, "");
    }
}
