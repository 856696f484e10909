//! Stays connected to one cluster for as long as it exists.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::coredns::{self, ClusterDns};
use super::data_sources::follow_data_sources;
use super::events::EventQueue;
use super::gateway::Installation;
use super::kinds::{NODES, SERVICES, SLICES};
use super::watch::watch_ingresses;
use super::writer::Writer;
use super::{Store, connect, gateway, kube_proxy, nodes};
use crate::engine::Engine;
use crate::error::{WarnOnce, explain};
use crate::model::gateway::{ApiKind, Channel, GatewaySettings};
use crate::model::{Cluster, DataSource, Event, Objects, OrdSet};
use crate::task::{Shared, Task, Wake, spawn};

/// A cluster that is being created or started is silent for about this long.
const EXPECTED_SILENCE: Duration = Duration::from_secs(90);
/// While a cluster is expected any moment, it is tried this often.
const EAGER_RETRY: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);

/// What all connections of a process have in common.
#[derive(Clone)]
pub struct Connector {
    pub engine: Engine,
    pub permission: Permission,
    pub gateway: GatewaySettings,
}

pub struct Connection {
    pub reader: Reader,
    pub writer: Writer,
    session: Arc<Session>,
    _task: Task,
}

/// Gives any task the cluster's objects and the state of the connection.
#[derive(Clone)]
pub struct Reader {
    pub store: Store,
    state: Shared<ConnectionState>,
    /// The CRDs are installed once, so that a user can remove them and a failure is reported once.
    installation: Shared<Installation>,
    dns_warning: Shared<WarnOnce>,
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

    /// Says why the cluster lacks the CRDs, and why pods may not resolve kindlb's names.
    pub fn warnings(&self) -> Vec<String> {
        let of_dns = self.dns_warning.lock().text().map(str::to_owned);
        self.installation_failure().into_iter().chain(of_dns).collect()
    }

    /// Says why the CRDs could not be installed, for as long as the cluster has none.
    fn installation_failure(&self) -> Option<String> {
        let Installation::Failed(warning) = self.installation.lock().clone() else { return None };
        let has_gateways = |objects: Objects| objects.gateway.installed(ApiKind::Gateway).is_some();
        (!self.store.objects().is_some_and(has_gateways)).then_some(warning)
    }
}

impl Connection {
    /// `wake` is told of each change, and `written` of each update made.
    pub fn open(connector: &Connector, cluster: &Cluster, wake: &Wake, written: &Wake) -> Self {
        let Connector { permission, gateway, .. } = connector;
        let installs =
            *permission == Permission::ReadWrite && gateway.channel.to_install().is_some();
        let installation =
            Shared::new(if installs { Installation::UnderWay } else { Installation::Done });
        let reader = Reader {
            store: Store::new(wake.clone()),
            state: Shared::default(),
            installation,
            dns_warning: Shared::default(),
        };
        let writer = Writer::new(written.clone());
        let session = Arc::new(Session {
            connector: connector.clone(),
            reader: reader.clone(),
            writer: writer.clone(),
            containers: watch::Sender::new(cluster.clone()),
            data_sources: watch::Sender::default(),
            dns: watch::Sender::default(),
            events: EventQueue::default(),
        });
        let task = spawn(session.clone().keep_connected());
        Self { reader, writer, session, _task: task }
    }

    pub fn is_for(&self, cluster: &Cluster) -> bool {
        self.session.containers.borrow().id == cluster.id
    }

    pub fn follow_containers(&self, cluster: &Cluster) {
        if *self.session.containers.borrow() != *cluster {
            self.session.containers.send_replace(cluster.clone());
        }
    }

    /// Has these Secrets and ConfigMaps watched, and no others.
    pub fn ask_for(&self, data_sources: &OrdSet<DataSource>) {
        if *self.session.data_sources.borrow() != *data_sources {
            self.session.data_sources.send_replace(data_sources.clone());
        }
    }

    pub fn set_dns(&self, wanted: ClusterDns) {
        if *self.session.dns.borrow() != wanted {
            self.session.dns.send_replace(wanted);
        }
    }

    pub fn record(&self, events: Vec<Event>) {
        for event in events {
            self.session.events.push(event);
        }
    }
}

/// What a [`Connection`] shares with its task.
struct Session {
    connector: Connector,
    reader: Reader,
    writer: Writer,
    containers: watch::Sender<Cluster>,
    data_sources: watch::Sender<OrdSet<DataSource>>,
    dns: watch::Sender<ClusterDns>,
    events: EventQueue,
}

impl Session {
    async fn keep_connected(self: Arc<Self>) {
        let (engine, mut containers) = (&self.connector.engine, self.containers.subscribe());
        let (mut credentials, mut warning) = (None, WarnOnce::default());
        let mut silent_since = Instant::now();
        loop {
            let cluster = containers.borrow().clone();
            let name = &cluster.name;
            let addresses = connect::api_addresses(engine, &cluster);
            let has_moved = |now: &Cluster| connect::api_addresses(engine, now) != addresses;
            let connection = async {
                let client = connect::connect(engine, &cluster, &mut credentials).await?;
                if warning.clear() {
                    tracing::info!("cluster {name}: its API server answers");
                }
                let Err(lost) = self.run(&client, name).await;
                silent_since = Instant::now();
                tracing::debug!("cluster {name}: lost its API server: {lost:#}");
                Err::<Infallible, _>(lost)
            };
            let error = tokio::select! {
                _ = containers.wait_for(has_moved) => None,
                Err(error) = connection => Some(explain(&error)),
            };
            self.reader.state.lock().client = None;
            let Some(error) = error else {
                silent_since = Instant::now();
                continue;
            };
            let was_awaited = self.reader.is_installing();
            self.reader.state.lock().error = Some(error.clone());
            if was_awaited {
                self.reader.store.wake.now();
            }
            let is_overdue = silent_since.elapsed() > EXPECTED_SILENCE;
            if is_overdue && warning.text().is_none() && !addresses.is_empty() {
                warning.raise(format!(
                    "cluster {name}: keeping its load balancers as they are: {error}"
                ));
            }
            sleep(if is_overdue { RETRY } else { EAGER_RETRY }).await;
        }
    }

    /// Works until the API server is lost.
    async fn run(&self, client: &Client, name: &str) -> Result<Infallible> {
        let store = &self.reader.store;
        store.reconnected();
        *self.reader.state.lock() = ConnectionState { client: Some(client.clone()), error: None };
        let serves_gateways = self.connector.gateway.channel != Channel::Disabled;
        tokio::select! {
            lost = SERVICES.follow(client, store, name) => lost,
            lost = SLICES.follow(client, store, name) => lost,
            lost = NODES.follow(client, store, name) => lost,
            lost = watch_ingresses(client, store, name) => lost,
            lost = connect::keep_alive(client) => lost,
            never = gateway::follow_kinds(client, store, name), if serves_gateways => Ok(never),
            never = follow_data_sources(client, store, &self.data_sources) => Ok(never),
            lost = self.serve(client, name), if self.connector.permission == Permission::ReadWrite => lost,
        }
    }

    /// Does the work that only the daemon needs.
    async fn serve(&self, client: &Client, name: &str) -> Result<Infallible> {
        let store = &self.reader.store;
        let install = async {
            let installation = &self.reader.installation;
            while matches!(*installation.lock(), Installation::UnderWay | Installation::Postponed) {
                let outcome = gateway::install(client, name, &self.connector.gateway).await;
                *installation.lock() = outcome;
                store.wake.now();
                sleep(RETRY).await;
            }
        };
        let prepare = async {
            tokio::join!(kube_proxy::check(client, name), install);
            std::future::pending().await
        };
        tokio::select! {
            never = prepare => never,
            never = coredns::keep(client, name, store, &self.dns, &self.reader.dns_warning) => Ok(never),
            never = self.writer.run(client) => Ok(never),
            never = self.events.run(client, &self.writer) => Ok(never),
            never = nodes::initialise(client, &self.connector.engine, self.containers.subscribe(), store) => Ok(never),
        }
    }
}
