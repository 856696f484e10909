//! The fake server's HTTP side: paths, lists, watches and patches.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::patch::{items, merge, merge_strategically};
use super::storage::{GATEWAY_GROUP, Key, NOT_FOUND, Part, Refusal, Storage};
use super::{FakeServer, LATENCY, State};

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

/// What a request's head asks for.
struct Call {
    head: Parts,
    /// Its name is empty for a collection, and its namespace for all namespaces.
    key: Key,
    part: Part,
    group: String,
    version: String,
    query: HashMap<String, String>,
}

impl FakeServer {
    pub(super) async fn answer(
        self,
        request: Request<kube::client::Body>,
    ) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let call = Call::new(head);
        self.requests.lock().push((call.head.method.clone(), call.path().into(), Instant::now()));
        sleep(LATENCY).await;
        if self.state.borrow().is_down {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let fault = call.fault(&self.state.borrow());
        let outcome = match fault {
            Some(None) => std::future::pending().await,
            Some(Some(code)) => Err(Refusal(code, "no")),
            None if !call.is_served(&self.state.borrow().storage) => Err(NOT_FOUND),
            None if call.query.contains_key("watch") => {
                return Ok(respond(200, call.watch(self.state.subscribe())));
            }
            None if call.head.method == Method::GET => call.read(&self.state.borrow().storage),
            None if self.state.borrow().accepts_any_write => Ok(json!({"metadata": {}})),
            None => {
                let body = serde_json::from_slice(&body).unwrap_or_default();
                self.change(|state| call.write(&mut state.storage, body))
            }
        };
        Ok(match outcome {
            Ok(object) => respond(200, stream::iter([object])),
            Err(refusal) => respond(refusal.0, stream::iter([status(&refusal)])),
        })
    }
}

fn respond(code: u16, lines: impl Stream<Item = Value> + Send + 'static) -> Response<Body> {
    let frames = lines.map(|line| Ok(Frame::data(Bytes::from(format!("{line}\n")))));
    Response::builder().status(code).body(StreamBody::new(frames.boxed())).unwrap()
}

fn status(Refusal(code, message): &Refusal) -> Value {
    let reason = if *code == 404 { "NotFound" } else { "" };
    json!({"kind": "Status", "status": "Failure", "message": message, "reason": reason, "code": code})
}

impl Call {
    fn new(head: Parts) -> Self {
        let segments: Vec<&str> = head.uri.path().split('/').skip(1).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            rest => ("", "", rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let segment = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        Self {
            key: Key { plural: segment(0), namespace: namespace.to_owned(), name: segment(1) },
            part: if segment(2) == "status" { Part::Status } else { Part::Main },
            group: group.to_owned(),
            version: version.to_owned(),
            query: query.into_owned().collect(),
            head: head.clone(),
        }
    }

    fn path(&self) -> &str {
        self.head.uri.path()
    }

    fn header_has(&self, name: hyper::header::HeaderName, word: &str) -> bool {
        self.head.headers.get(name).is_some_and(|value| value.to_str().unwrap().contains(word))
    }

    fn number(&self, parameter: &str) -> Option<usize> {
        self.query.get(parameter)?.parse().ok()
    }

    fn fault(&self, state: &State) -> Option<Option<u16>> {
        state.faults.iter().find(|(end, _)| self.path().ends_with(end)).map(|(_, code)| *code)
    }

    fn is_served(&self, storage: &Storage) -> bool {
        let has_version = |definition: &Value| {
            items(&definition["spec"]["versions"])
                .iter()
                .any(|version| version["name"] == self.version)
        };
        self.group != GATEWAY_GROUP || storage.definition(&self.key.plural).is_some_and(has_version)
    }

    fn selects(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        let label = self.query.get("labelSelector").and_then(|selector| selector.split_once('='));
        (self.key.namespace.is_empty() || metadata["namespace"] == self.key.namespace)
            && label.is_none_or(|(key, value)| metadata["labels"][key] == value)
    }

    /// Returns as much of the object as was asked for.
    fn present(&self, object: &Value) -> Value {
        if !self.header_has(ACCEPT, "PartialObjectMetadata") {
            return object.clone();
        }
        json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
    }

    fn read(&self, storage: &Storage) -> Result<Value, Refusal> {
        if self.key.plural == "version" {
            Ok(json!({"major": "1", "minor": "34"}))
        } else if self.key.name.is_empty() {
            Ok(self.list(storage))
        } else {
            storage.get(&self.key).map(|object| self.present(object)).ok_or(NOT_FOUND)
        }
    }

    /// A token has the first page's version and the last name, so a watch brings what changed between pages.
    fn list(&self, storage: &Storage) -> Value {
        let token = self.query.get("continue").and_then(|token| serde_json::from_str(token).ok());
        let (version, after): (usize, [String; 2]) =
            token.unwrap_or((storage.version, Default::default()));
        let name_of = |object: &Value| {
            ["namespace", "name"]
                .map(|field| object["metadata"][field].as_str().unwrap_or("").to_owned())
        };
        let mut rest = storage
            .list(&self.key.plural)
            .filter(|object| self.selects(object) && name_of(object) > after);
        let page: Vec<Value> = (rest.by_ref().take(self.number("limit").unwrap_or(usize::MAX)))
            .map(|object| self.present(object))
            .collect();
        let token =
            rest.next().and(page.last()).map(|last| json!([version, name_of(last)]).to_string());
        json!({"metadata": {"resourceVersion": version.to_string(), "continue": token}, "items": page})
    }

    fn write(&self, storage: &mut Storage, body: Value) -> Result<Value, Refusal> {
        let (key, manager) = (&self.key, self.query.get("fieldManager").map_or("", String::as_str));
        if self.head.method == Method::POST {
            let name = body["metadata"]["name"].as_str().unwrap().to_owned();
            return storage.create(&Key { name, ..key.clone() }, body);
        }
        if self.head.method == Method::DELETE {
            return storage.delete(key);
        }
        let mut object = match storage.get(key) {
            Some(object) => object.clone(),
            None if self.header_has(CONTENT_TYPE, "apply") => return storage.create(key, body),
            None => return Err(NOT_FOUND),
        };
        if !self.header_has(CONTENT_TYPE, "strategic") {
            merge(&mut object, &body);
        } else if self.group == GATEWAY_GROUP {
            return Err(Refusal(415, "a custom kind takes no strategic merge patch"));
        } else {
            merge_strategically(&mut object, body);
        }
        storage.update(key, self.part, manager, object)
    }

    fn watch(self, state: watch::Receiver<State>) -> impl Stream<Item = Value> {
        let lifetime = Duration::from_secs(self.number("timeoutSeconds").unwrap_or(1800) as u64);
        let seen = self.number("resourceVersion").unwrap_or_default();
        let next = |watch: Option<(Self, watch::Receiver<State>, usize)>| async move {
            let (call, mut receiver, seen) = watch?;
            let has_news = |state: &State| {
                state.is_down || (state.storage.version > seen && call.fault(state).is_none())
            };
            receiver.wait_for(has_news).await.map(drop).ok()?;
            // A write's own answer usually arrives before its event does.
            sleep(LATENCY / 2).await;
            let (events, seen) = call.events_after(seen, &receiver.borrow())?;
            Some((stream::iter(events), seen.map(|seen| (call, receiver, seen))))
        };
        stream::unfold(Some((self, state, seen)), next).flatten().take_until(sleep(lifetime))
    }

    /// Returns the events, and the version that they lead to unless the watch ends with them.
    fn events_after(&self, seen: usize, state: &State) -> Option<(Vec<Value>, Option<usize>)> {
        if state.is_down {
            return None;
        }
        if seen < state.storage.compacted {
            let expired = status(&Refusal(410, "too old resource version"));
            return Some((vec![json!({"type": "ERROR", "object": expired})], None));
        }
        let changes = state.storage.changes_after(seen);
        let events = (changes.iter())
            .filter(|change| change.key.plural == self.key.plural && self.selects(&change.object))
            .map(|change| json!({"type": change.action, "object": self.present(&change.object)}));
        Some((events.collect(), Some(changes.last().map_or(seen, |change| change.version))))
    }
}
