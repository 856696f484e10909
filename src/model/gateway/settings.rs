//! The options for Gateway API.

use serde::{Deserialize, Serialize};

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
