//! What the operator has chosen. A daemon hands these to `doctor` and `rules` as JSON, so their
//! names must stay readable by other releases.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::address::Range;
use super::ingress::IngressSettings;
use super::names::{NameSettings, WantedName};
use super::service::Mode;
use crate::model::gateway::GatewaySettings;
use crate::model::text::entries;
use crate::model::{Access, ClusterFilter, ForwarderKind, Service};

pub const CLASS: &str = "kindlb.dev/lb";
/// To `--class`, this stands for the Services that are served without the flag.
const DEFAULT_CLASS: &str = "default";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// `None` is `auto`, here and for `access`.
    pub forwarder: Option<ForwarderKind>,
    pub access: Option<Access>,
    /// Portmaps are published whatever the access, and there is no fall-back to tunnels.
    pub port_mapping: bool,
    pub clusters: ClusterFilter,
    pub settings: Settings,
    pub forwarder_image: Option<String>,
    pub listen_address: IpAddr,
    pub keep_on_exit: bool,
    pub metrics_address: Option<SocketAddr>,
}

/// The options that decide what each Service, Gateway and Ingress gets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub pools: Vec<Range>,
    pub mode: Mode,
    #[serde(rename = "class")]
    pub classes: Classes,
    #[serde(default)]
    pub gateway: GatewaySettings,
    #[serde(default)]
    pub ingress: IngressSettings,
    /// This is `None` without `--names`.
    pub names: Option<NameSettings>,
}

/// The values of `--class`. In JSON they are one comma-separated string, as every release reads them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Option<String>", into = "Option<String>")]
pub struct Classes(pub Vec<String>);

impl From<Option<String>> for Classes {
    fn from(list: Option<String>) -> Self {
        Self(entries(&list.unwrap_or_default()).map(str::to_owned).collect())
    }
}

impl From<Classes> for Option<String> {
    fn from(Classes(names): Classes) -> Self {
        (!names.is_empty()).then(|| names.join(","))
    }
}

impl Classes {
    /// Returns them in their one spelling, which without the flag is `default`.
    pub fn names(&self) -> Vec<String> {
        let spelt =
            |name: &String| if is_default(name) { DEFAULT_CLASS.to_owned() } else { name.clone() };
        if self.0.is_empty() {
            vec![DEFAULT_CLASS.to_owned()]
        } else {
            self.0.iter().map(spelt).collect()
        }
    }

    fn accepts(&self, service: &Service) -> bool {
        let class = service.class.as_deref();
        let has_default = self.0.is_empty() || self.0.iter().any(|name| is_default(name));
        (has_default && class.is_none_or(|class| class == CLASS))
            || self.0.iter().any(|name| Some(name.as_str()) == class)
    }

    /// Returns the flag that would serve this class as well as those that are served now.
    pub fn flag_with(&self, class: Option<&str>) -> String {
        format!("--class {},{}", self.names().join(","), class.unwrap_or(DEFAULT_CLASS))
    }
}

fn is_default(class: &str) -> bool {
    class.eq_ignore_ascii_case(DEFAULT_CLASS)
}

impl Options {
    /// A running daemon's flags decide what is right, so they take the place of these. Only a
    /// choice of clusters is kept.
    pub fn overruled_by(self, daemons: Option<Self>) -> Self {
        match daemons {
            Some(theirs) if self.clusters.named.is_empty() => theirs,
            Some(theirs) => Self { clusters: self.clusters, ..theirs },
            None => self,
        }
    }

    /// Returns the flag that only the container forwarder can honour.
    pub fn needs_container(&self) -> Option<&'static str> {
        match self.access {
            Some(Access::Tunnel) => Some("--access tunnel"),
            Some(Access::Portmap) => Some("--access portmap"),
            Some(Access::Direct) | None => self.port_mapping.then_some("--enable-lb-port-mapping"),
        }
    }
}

impl Settings {
    /// Collects the names that an object asks for, which matter only with `--names`.
    pub(super) fn wanted(&self, names: impl Iterator<Item = WantedName>) -> Vec<WantedName> {
        if self.names.is_some() { names.collect() } else { Vec::new() }
    }

    pub fn serves(&self, service: &Service) -> bool {
        service.is_load_balancer && !service.deleting && self.classes.accepts(service)
    }

    /// Says why a LoadBalancer Service is left to another provider, if it is.
    pub fn why_unserved(&self, service: &Service) -> Option<String> {
        if !service.is_load_balancer || self.classes.accepts(service) {
            return None;
        }
        let served = match &self.classes.0[..] {
            [] => format!("kindlb serves {CLASS} and Services without one"),
            classes => format!("kindlb runs with `--class {}`", classes.join(",")),
        };
        let flag = self.classes.flag_with(service.class.as_deref());
        let served = format!("{served}; `{flag}` would serve it too");
        Some(match &service.class {
            Some(class) => format!("its loadBalancerClass is {class}, and {served}"),
            None => format!("it has no loadBalancerClass, and {served}"),
        })
    }

    /// Tells whether what a provider has written on this Service is ours to change or take back.
    pub fn answers_for(&self, service: &Service) -> bool {
        // A Service that changed its type has lost its class, so anyone may finish its teardown.
        let abandoned = service.is_load_balancer
            || service.published.finalizer
            || service.published.assigned.is_some();
        service.published.condition.is_some() || (abandoned && self.classes.accepts(service))
    }
}
