//! Docker in memory, for tests that run on a paused clock. It has kind's nodes and the lock.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Engine;
use crate::model::EngineInfo;

pub const BRIDGE: &str = "br-kind";
/// The proxy listens on the gateway, and a test may open sockets only on loopback.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::LOCALHOST;
/// The bridge and the gateway of the network `other`.
pub const OTHER_BRIDGE: &str = "br-other";
pub const OTHER_GATEWAY: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const LATENCY: Duration = Duration::from_millis(2);
const HOLDER_LABEL: &str = "kindlb.dev/holder";
const KUBECONFIG: &str = "
current-context: kind
contexts: [{name: kind, context: {cluster: kind, user: admin}}]
clusters: [{name: kind, cluster: {server: 'https://control-plane:6443'}}]
users: [{name: admin, user: {}}]
";

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

#[derive(Clone, Default)]
pub struct FakeEngine(watch::Sender<State>);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Availability {
    #[default]
    Up,
    /// It refuses connections, and has closed those that it had.
    Down,
    Hung,
}

#[derive(Default)]
struct State {
    availability: Availability,
    containers: Vec<Container>,
    events: Vec<Value>,
    clients: usize,
    start_delay: Duration,
    removed_images: Vec<String>,
    images_asked_for: Vec<String>,
}

#[derive(Clone, Default)]
struct Container {
    id: String,
    name: String,
    labels: Value,
    network: &'static str,
    address: Option<Ipv4Addr>,
    is_running: bool,
    /// The number of the client that created it.
    creator: usize,
}

impl FakeEngine {
    /// Each client stands for a process of its own. They are numbered from 1.
    pub fn connect(&self) -> Engine {
        self.0.send_modify(|state| state.clients += 1);
        let (engine, client) = (self.clone(), self.0.borrow().clients);
        let transport = move |request: BollardRequest| engine.clone().exchange(client, request);
        let address = "http://fake";
        let docker = Docker::connect_with_custom_transport(
            transport,
            Some(address),
            86_400,
            API_DEFAULT_VERSION,
        );
        let (address, product) = ("unix:///fake.sock".to_owned(), "Docker 28".to_owned());
        let info = Arc::new(EngineInfo { address, product, ..EngineInfo::default() });
        Engine { docker: docker.unwrap(), info, starts: Default::default() }
    }

    pub fn set(&self, availability: Availability) {
        self.0.send_modify(|state| state.availability = availability);
    }

    /// Applies to the starts that are asked for from now on.
    pub fn delay_starts(&self, delay: Duration) {
        self.0.send_modify(|state| state.start_delay = delay);
    }

    pub fn remove_image(&self, image: &str) {
        self.0.send_modify(|state| state.removed_images.push(image.to_owned()));
    }

    /// Returns the image of each attempt to create a container.
    pub fn images_asked_for(&self) -> Vec<String> {
        self.0.borrow().images_asked_for.clone()
    }

    pub fn add_node(&self, cluster: &str, name: &str, role: &str, address: Ipv4Addr) {
        let labels = json!({"io.x-k8s.kind.cluster": cluster, "io.x-k8s.kind.role": role});
        let (name, address) = (name.to_owned(), Some(address));
        self.add(Container {
            name,
            labels,
            network: "kind",
            address,
            is_running: true,
            ..Container::default()
        });
    }

    /// `container` is a name or an ID, here and below.
    pub fn set_running(&self, container: &str, is_running: bool) {
        self.change(container, if is_running { "start" } else { "die" }, |containers, index| {
            containers[index].is_running = is_running;
        });
    }

    /// The container keeps its address, so that its cluster goes on answering.
    pub fn move_to(&self, container: &str, network: &'static str) {
        self.change(container, "connect", |containers, index| containers[index].network = network);
    }

    pub fn remove(&self, container: &str) {
        self.change(container, "destroy", |containers, index| drop(containers.remove(index)));
    }

    /// Returns the number of the client whose container is `kindlb-lock`.
    pub fn lock_holder(&self) -> Option<usize> {
        self.find("kindlb-lock").map(|lock| lock.creator)
    }

    fn find(&self, container: &str) -> Option<Container> {
        let state = self.0.borrow();
        state
            .containers
            .iter()
            .find(|known| known.id == container || known.name == container)
            .cloned()
    }

    fn add(&self, container: Container) -> String {
        let id = format!("{:064x}", self.0.borrow().events.len());
        self.0
            .send_modify(|state| state.containers.push(Container { id: id.clone(), ..container }));
        self.change(&id, "create", |_, _| {});
        id
    }

    fn change(
        &self,
        container: &str,
        action: &str,
        change: impl FnOnce(&mut Vec<Container>, usize),
    ) {
        let Some(Container { id, .. }) = self.find(container) else { return };
        self.0.send_modify(|state| {
            let index = state.containers.iter().position(|container| container.id == id).unwrap();
            change(&mut state.containers, index);
            state.events.push(json!({"Type": "container", "Action": action, "Actor": {"ID": id}}));
        });
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        self.0.subscribe().wait_for(condition).await.map(drop).unwrap();
    }

    /// bollard wants hyper's own body and upgrade, so each request gets a connection in memory.
    async fn exchange(
        self,
        client: usize,
        request: BollardRequest,
    ) -> Result<Response<Incoming>, bollard::errors::Error> {
        self.until(|state| state.availability != Availability::Hung).await;
        sleep(LATENCY).await;
        if self.0.borrow().availability == Availability::Down {
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        let (near, far) = tokio::io::duplex(1 << 16);
        let service = service_fn(move |request| self.clone().answer(client, request));
        let server = hyper::server::conn::http1::Builder::new();
        tokio::spawn(server.serve_connection(TokioIo::new(far), service).with_upgrades());
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(near)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender.send_request(request).await?)
    }

    async fn answer(
        self,
        client: usize,
        mut request: Request<Incoming>,
    ) -> hyper::Result<Response<Body>> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let parameter = |name: &str| {
            let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            query.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let path =
            uri.path().split('/').skip_while(|part| part.is_empty() || part.starts_with("v1."));
        Ok(match (method.as_str(), &path.collect::<Vec<_>>()[..]) {
            ("GET", ["_ping"]) => reply(200, json!("OK")),
            ("GET", ["events"]) => respond(200, self.events()),
            ("GET", ["networks", "kind"]) => reply(200, network()),
            ("GET", ["networks", "other"]) => reply(200, other_network()),
            ("GET", ["containers", "json"]) => {
                reply(200, self.list(&parameter("filters").unwrap()))
            }
            ("POST", ["containers", "create"]) => {
                let body = request.into_body().collect().await?.to_bytes();
                self.create(client, parameter("name").unwrap(), &body)
            }
            (method, ["containers", name, action @ ..]) => {
                match (self.find(name), method, action) {
                    (None, ..) => refuse(404, "No such container"),
                    (Some(found), "GET", ["json"]) => reply(200, found.inspection(client)),
                    (Some(_), "GET", ["archive"]) => {
                        respond(200, stream::iter([archive(KUBECONFIG)]))
                    }
                    (Some(found), "POST", ["start"]) => self.start(&found.id).await,
                    (Some(found), "POST", ["attach"]) => {
                        tokio::spawn(self.run_lock(found.id, hyper::upgrade::on(&mut request)));
                        let mut response = respond(101, stream::empty());
                        response.headers_mut().insert("upgrade", "tcp".parse().unwrap());
                        response
                    }
                    (Some(found), "DELETE", []) => {
                        if found.is_running
                            && parameter("force").is_none_or(|force| force != "true")
                        {
                            return Ok(refuse(409, "the container is running"));
                        }
                        self.remove(&found.id);
                        respond(204, stream::empty())
                    }
                    _ => refuse(501, "the fake engine does not have that"),
                }
            }
            _ => refuse(501, "the fake engine does not have that"),
        })
    }

    fn list(&self, filters: &str) -> Value {
        let filters: Value = serde_json::from_str(filters).unwrap();
        let (state, label) = (self.0.borrow(), filters["label"][0].as_str().unwrap());
        let labelled =
            state.containers.iter().filter(|container| container.labels.get(label).is_some());
        labelled.map(Container::summary).collect()
    }

    fn create(&self, creator: usize, name: String, body: &[u8]) -> Response<Body> {
        let mut body: Value = serde_json::from_slice(body).unwrap();
        let image = body["Image"].as_str().unwrap().to_owned();
        self.0.send_modify(|state| state.images_asked_for.push(image.clone()));
        if self.0.borrow().removed_images.contains(&image) {
            return refuse(404, "No such image");
        }
        if self.find(&name).is_some() {
            return refuse(409, "the container name is already in use");
        }
        let labels = body["Labels"].take();
        let id = self.add(Container { name, labels, creator, ..Container::default() });
        reply(201, json!({"Id": id, "Warnings": []}))
    }

    async fn start(&self, id: &str) -> Response<Body> {
        let delay = self.0.borrow().start_delay;
        sleep(delay).await;
        if self.find(id).is_none() {
            return refuse(404, "No such container");
        }
        self.set_running(id, true);
        respond(204, stream::empty())
    }

    /// Does what the lock's script does: it ends with its input, or after 3 s without any.
    async fn run_lock(self, id: String, attachment: OnUpgrade) {
        let Ok(mut input) = attachment.await.map(TokioIo::new) else { return };
        let script = async {
            self.until(|state| {
                state.containers.iter().any(|container| container.id == id && container.is_running)
            })
            .await;
            while let Ok(Ok(_)) = timeout(Duration::from_secs(3), input.read_u8()).await {}
        };
        let is_cut_off = |state: &State| {
            state.availability == Availability::Down
                || state.containers.iter().all(|container| container.id != id)
        };
        tokio::select! {
            () = script => {}
            () = self.until(is_cut_off) => {}
        }
        self.remove(&id);
    }

    fn events(self) -> impl Stream<Item = Bytes> {
        let first = self.0.borrow().events.len();
        stream::unfold((self, first), |(engine, next)| async move {
            let has_news = |state: &State| match state.availability {
                Availability::Up => state.events.len() > next,
                Availability::Down => true,
                Availability::Hung => false,
            };
            engine.until(has_news).await;
            let event = {
                let state = engine.0.borrow();
                state.events.get(next).filter(|_| state.availability == Availability::Up)?.clone()
            };
            Some((Bytes::from(format!("{event}\n")), (engine, next + 1)))
        })
    }
}

impl Container {
    fn summary(&self) -> Value {
        let endpoint = |address: Ipv4Addr| {
            let ipv6 = format!("fc00:f853:ccd:e793::{}", address.octets()[3]);
            json!({self.network: {"IPAddress": address, "GlobalIPv6Address": ipv6}})
        };
        json!({
            "Id": self.id,
            "Names": [format!("/{}", self.name)],
            "Image": "node",
            "Labels": self.labels,
            "State": if self.is_running { "running" } else { "exited" },
            "NetworkSettings": {"Networks": self.address.map(endpoint)},
        })
    }

    /// All clients share this process's description, so another client's label is made to differ.
    fn inspection(&self, client: usize) -> Value {
        let mut labels = self.labels.clone();
        if client != self.creator {
            labels[HOLDER_LABEL] = json!(format!("client {}", self.creator));
        }
        json!({"Id": self.id, "State": {"Running": self.is_running}, "Config": {"Labels": labels}})
    }
}

fn network() -> Value {
    json!({
        "Id": "kind",
        "Options": {"com.docker.network.bridge.name": BRIDGE},
        "IPAM": {"Config": [
            {"Subnet": "172.18.0.0/16", "Gateway": GATEWAY},
            {"Subnet": "fc00:f853:ccd:e793::/64", "Gateway": "::1"},
        ]},
    })
}

fn other_network() -> Value {
    json!({
        "Id": "other",
        "Options": {"com.docker.network.bridge.name": OTHER_BRIDGE},
        "IPAM": {"Config": [{"Subnet": "172.19.0.0/16", "Gateway": OTHER_GATEWAY}]},
    })
}

fn archive(text: &str) -> Bytes {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(text.len() as u64);
    archive.append_data(&mut header, "file", text.as_bytes()).unwrap();
    archive.into_inner().unwrap().into()
}

fn respond(code: u16, chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response<Body> {
    let frames = chunks.map(|chunk| Ok(Frame::data(chunk))).boxed();
    Response::builder().status(code).body(StreamBody::new(frames)).unwrap()
}

fn reply(code: u16, body: Value) -> Response<Body> {
    respond(code, stream::iter([Bytes::from(body.to_string())]))
}

fn refuse(code: u16, message: &str) -> Response<Body> {
    reply(code, json!({"message": message}))
}
