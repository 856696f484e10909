//! Stays connected to one cluster for as long as it exists.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;

use kube::{Client, Config};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::events::EventQueue;
use super::gateway::Installation;
use super::tls_sources::follow_tls_sources;
use super::watch::{follow, watch_ingresses};
use super::writer::Writer;
use super::{Store, connect, gateway, kube_proxy, nodes};
use crate::engine::Engine;
use crate::error::{WarnOnce, explain};
use crate::model::gateway::{ApiKind, Channel, GatewaySettings};
use crate::model::{Cluster, Event, OrdSet, TlsSource};
use crate::task::{Shared, Task, Wake, spawn};

/// A cluster that is being created or started is silent for about this long.
const EXPECTED_SILENCE: Duration = Duration::from_secs(90);
/// While a cluster is expected any moment, it is tried this often.
const EAGER_RETRY: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);

pub struct Connection {
    pub reader: Reader,
    containers: watch::Sender<Cluster>,
    pub writer: Writer,
    tls_sources: watch::Sender<OrdSet<TlsSource>>,
    events: EventQueue,
    _task: Task,
}

/// Gives any task the cluster's objects and the state of the connection.
#[derive(Clone)]
pub struct Reader {
    pub store: Store,
    state: Shared<ConnectionState>,
    /// The CRDs are installed once, so that a user can remove them and a failure is reported once.
    installation: Shared<Installation>,
}

#[derive(Clone, Default)]
pub struct ConnectionState {
    pub client: Option<Client>,
    /// Why there is no client, or why it cannot read all that the plan needs.
    pub error: Option<String>,
}

/// Whether a connection changes anything in its cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    ReadWrite,
    ReadOnly,
}

impl Reader {
    pub fn state(&self) -> ConnectionState {
        let state = self.state.lock().clone();
        ConnectionState { error: state.error.or_else(|| self.store.error()), ..state }
    }

    /// Tells whether Gateway API's CRDs are being installed, in a cluster that is not known to be away.
    pub fn is_installing(&self) -> bool {
        *self.installation.lock() == Installation::UnderWay && self.state.lock().error.is_none()
    }

    /// Says why the CRDs could not be installed, for as long as the cluster has none.
    pub fn installation_failure(&self) -> Option<String> {
        let Installation::Failed(warning) = self.installation.lock().clone() else { return None };
        let installed = self
            .store
            .objects()
            .and_then(|objects| objects.gateway.installed(ApiKind::Gateway).copied());
        installed.is_none().then_some(warning)
    }
}

impl Connection {
    /// `wake` is told of each change, and `written` of each update made.
    pub fn open(
        engine: Engine,
        cluster: Cluster,
        permission: Permission,
        gateway: GatewaySettings,
        wake: Wake,
        written: Wake,
    ) -> Self {
        let installs =
            permission == Permission::ReadWrite && gateway.channel.to_install().is_some();
        let installation =
            Shared::new(if installs { Installation::UnderWay } else { Installation::Done });
        let reader = Reader { store: Store::new(wake), state: Shared::default(), installation };
        let containers = watch::Sender::new(cluster);
        let writer = Writer::new(written);
        let tls_sources = watch::Sender::default();
        let events = EventQueue::default();
        let session = Session {
            engine,
            permission,
            containers: containers.subscribe(),
            reader: reader.clone(),
            writer: writer.clone(),
            gateway,
            tls_sources: tls_sources.subscribe(),
            events: events.clone(),
            credentials: None,
            silent_since: Instant::now(),
            warning: WarnOnce::default(),
        };
        Self {
            reader,
            containers,
            writer,
            tls_sources,
            events,
            _task: spawn(session.keep_connected()),
        }
    }

    pub fn is_for(&self, cluster: &Cluster) -> bool {
        self.containers.borrow().id == cluster.id
    }

    pub fn follow_containers(&self, cluster: &Cluster) {
        if *self.containers.borrow() != *cluster {
            self.containers.send_replace(cluster.clone());
        }
    }

    /// Has these Secrets and ConfigMaps watched, and no others.
    pub fn ask_for(&self, tls_sources: &OrdSet<TlsSource>) {
        if *self.tls_sources.borrow() != *tls_sources {
            self.tls_sources.send_replace(tls_sources.clone());
        }
    }

    pub fn record(&self, events: Vec<Event>) {
        for event in events {
            self.events.push(event);
        }
    }
}

/// The task behind a [`Connection`].
struct Session {
    engine: Engine,
    permission: Permission,
    containers: watch::Receiver<Cluster>,
    reader: Reader,
    writer: Writer,
    gateway: GatewaySettings,
    tls_sources: watch::Receiver<OrdSet<TlsSource>>,
    events: EventQueue,
    /// Cached from the last attempt, so that the next one does not need the engine.
    credentials: Option<Config>,
    silent_since: Instant,
    warning: WarnOnce,
}

impl Session {
    async fn keep_connected(mut self) {
        let engine = self.engine.clone();
        loop {
            let mut containers = self.containers.clone();
            let cluster = containers.borrow().clone();
            let addresses = connect::api_addresses(&engine, &cluster);
            let api_moved = async {
                let has_moved = |now: &Cluster| connect::api_addresses(&engine, now) != addresses;
                containers.wait_for(has_moved).await.map(drop).ok();
            };
            let error = tokio::select! {
                () = api_moved => None,
                Err(error) = self.run(&cluster) => Some(error),
            };
            self.reader.state.lock().client = None;
            let Some(error) = error else {
                self.silent_since = Instant::now();
                continue;
            };
            let was_awaited = self.reader.is_installing();
            self.reader.state.lock().error = Some(explain(&error));
            if was_awaited {
                self.reader.store.wake_planner();
            }
            let is_overdue = self.silent_since.elapsed() > EXPECTED_SILENCE;
            if is_overdue && self.warning.text().is_none() && !addresses.is_empty() {
                self.warning.raise(format!(
                    "cluster {}: keeping its load balancers as they are: {}",
                    cluster.name,
                    explain(&error)
                ));
            }
            sleep(if is_overdue { RETRY } else { EAGER_RETRY }).await;
        }
    }

    /// Connects, and works until the API server is lost.
    async fn run(&mut self, cluster: &Cluster) -> Result<Infallible> {
        let client = connect::connect_with(&self.engine, cluster, &mut self.credentials).await?;
        let (name, store) = (&cluster.name, &self.reader.store);
        store.reconnected();
        *self.reader.state.lock() = ConnectionState { client: Some(client.clone()), error: None };
        if self.warning.clear() {
            tracing::info!("cluster {name}: its API server answers");
        }
        let serves_gateways = self.gateway.channel != Channel::Disabled;
        let Err(lost) = tokio::select! {
            lost = follow::<Service>(&client, store, name) => lost,
            lost = follow::<EndpointSlice>(&client, store, name) => lost,
            lost = follow::<Node>(&client, store, name) => lost,
            lost = watch_ingresses(&client, store, name) => lost,
            lost = connect::keep_alive(&client) => lost,
            never = gateway::follow_kinds(&client, store, name), if serves_gateways => Ok(never),
            never = follow_tls_sources(&client, store, self.tls_sources.clone()) => Ok(never),
            lost = self.serve(&client, name), if self.permission == Permission::ReadWrite => lost,
        };
        self.silent_since = Instant::now();
        tracing::debug!("cluster {name}: lost its API server: {lost:#}");
        Err(lost)
    }

    /// Does the work that only the daemon needs.
    async fn serve(&self, client: &Client, name: &str) -> Result<Infallible> {
        let store = &self.reader.store;
        let check_kube_proxy = async {
            if let Some(warning) = kube_proxy::warning(client).await {
                tracing::warn!("cluster {name}: {warning}");
            }
            std::future::pending().await
        };
        let install = async {
            let installation = &self.reader.installation;
            while matches!(*installation.lock(), Installation::UnderWay | Installation::Postponed) {
                let outcome = gateway::install(client, name, &self.gateway).await;
                *installation.lock() = outcome;
                store.wake_planner();
                sleep(RETRY).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            never = check_kube_proxy => never,
            never = install => never,
            never = self.writer.run(client) => Ok(never),
            never = self.events.run(client, &self.writer) => Ok(never),
            never = nodes::initialise(client, &self.engine, self.containers.clone(), store) => Ok(never),
        }
    }
}
