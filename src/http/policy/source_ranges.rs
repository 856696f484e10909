//! Allows or denies clients by their address.

use std::net::IpAddr;

use http::StatusCode;

use super::{Policy, Verdict, now};
use crate::http::{Refusal, Reply, RequestContext};
use crate::model::Sources;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Allow,
    Deny,
}

#[derive(Debug)]
pub struct SourceRanges {
    /// The first that has the client decides. A client that none has is allowed.
    pub rules: Vec<(Permission, Sources)>,
    /// A client at one of these addresses, or on loopback, also counts as each of `gateways`.
    pub own: Vec<IpAddr>,
    pub gateways: Vec<IpAddr>,
}

impl Policy for SourceRanges {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        now(self.on_stream(request.connection.address).map_err(Reply::from))
    }

    fn on_stream(&self, client: IpAddr) -> Result<(), Refusal> {
        let is_own = client.is_loopback() || self.own.contains(&client);
        let is_in = |ranges: &Sources| {
            let has_gateway = || self.gateways.iter().any(|gateway| ranges.admit(*gateway));
            ranges.admit(client) || (is_own && has_gateway())
        };
        let first = self.rules.iter().find(|(_, ranges)| is_in(ranges));
        if first.is_none_or(|(permission, _)| *permission == Permission::Allow) {
            return Ok(());
        }
        Err(Refusal::new(StatusCode::FORBIDDEN, format!("its source ranges keep out {client}")))
    }

    fn is_guard(&self) -> bool {
        true
    }
}
