//! What kindlb writes for Gateway API.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::meta::Meta;
use crate::model::ObjectName;

#[derive(Clone, Debug, PartialEq)]
pub struct GatewayUpdate {
    /// This names the object for people, and tells it from all others in its cluster.
    pub subject: Arc<str>,
    /// The update is made once for each value of this.
    pub version: Arc<str>,
    pub action: Arc<Action>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// A `lastTransitionTime` that is null gets the time of the write.
    Status {
        meta: Meta,
        status: Value,
        annotations: BTreeMap<&'static str, Option<String>>,
        /// Otherwise only the annotations need the write.
        changes_status: bool,
    },
    CreateClass {
        name: &'static str,
        controller: &'static str,
    },
    /// These are the Service and the EndpointSlices that give a Gateway a name.
    Apply(Vec<Value>),
    Delete {
        service: ObjectName,
        slices: [String; 2],
    },
}

impl GatewayUpdate {
    pub fn new(subject: String, version: &str, action: Action) -> Self {
        Self { subject: subject.into(), version: version.into(), action: action.into() }
    }
}

/// What `--gateway-channel` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    /// Serve it where its CRDs are, and install none
    #[default]
    Auto,
    /// Also install the missing CRDs of the standard channel
    Standard,
    /// Also install the missing CRDs of the experimental channel
    Experimental,
    /// Serve no Gateway
    Disabled,
}

impl Channel {
    /// Returns the name of the channel whose CustomResourceDefinitions are to be installed.
    pub fn to_install(self) -> Option<&'static str> {
        match self {
            Self::Standard => Some("standard"),
            Self::Experimental => Some("experimental"),
            Self::Auto | Self::Disabled => None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GatewaySettings {
    pub channel: Channel,
    /// Where the CustomResourceDefinitions come from, if not from upstream.
    pub crds: Option<String>,
}
