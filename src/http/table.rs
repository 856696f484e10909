//! The listeners of a port, and which of them serves a connection or a request.

use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;

use super::{HostMap, Matched, Refusal, Routes, Rule, Target};
use crate::model::{Authorities, KeyPair, OrdSet, ProxiedPort};

/// All listeners on one port of one Gateway, or of a cluster's Ingresses.
#[derive(Debug)]
pub struct PortTable {
    pub port: ProxiedPort,
    /// Each connection begins with a TLS handshake.
    pub is_tls: bool,
    pub listeners: HostMap<Handling>,
    /// The [`Rule::route`] of every route on these listeners.
    pub route_names: OrdSet<Arc<str>>,
    /// The rules of the HTTPS listeners that have none of their own.
    pub shared_routes: Option<Arc<Routes>>,
    /// Some Secret has not been read yet, so a listener that lacks a certificate may soon have one.
    pub awaits_secrets: bool,
}

/// What one listener does with its connections.
#[derive(Clone, Debug)]
pub enum Handling {
    Http(Arc<Routes>),
    /// `None` stands for the port's shared rules. One connection may request the hosts of all
    /// listeners that use the shared rules.
    Https(ServerTls, Option<Arc<Routes>>),
    /// The proxy terminates TLS and forwards the plaintext as a stream.
    Terminate(ServerTls, HostMap<Arc<Rule>>),
    Passthrough(HostMap<Arc<Rule>>),
    /// An invalid listener, with the reason. It keeps its hosts from falling through to a less specific one.
    Broken(String),
}

#[derive(Clone, Debug, Default, Hash)]
pub struct ServerTls {
    pub certificates: Vec<KeyPair>,
    /// There is no Secret. kindlb's authority signs for the hosts that it can, and the others get a
    /// self-signed certificate for this name.
    pub self_signed: Option<String>,
    /// The CAs that client certificates are verified against.
    pub client_authorities: Option<Authorities>,
    /// A client certificate is requested, but a client with an invalid one or none is admitted too.
    pub admits_anyone: bool,
    /// Changes with `client_authorities` and `admits_anyone`, so that a connection cannot outlive
    /// the check that it passed.
    pub client_check: u64,
}

/// How a client has connected.
#[derive(Clone, Copy, Debug)]
pub enum Security<'a> {
    Plain,
    /// `client_check` is that of the listener which `server_name` chose at the handshake.
    Tls {
        server_name: &'a str,
        client_check: u64,
    },
}

impl PortTable {
    /// Returns the listener for a host or a server name. Only the most specific one is ever asked.
    pub fn listener(&self, host: &str) -> Option<&Handling> {
        self.listeners.matching(host).next()
    }

    /// Tells whether a listener or a rule is for exactly this host, and not by a wildcard.
    pub fn names_host(&self, host: &str) -> bool {
        let routes = self.listener(host).and_then(|listener| match listener {
            Handling::Http(routes) => Some(routes),
            _ => self.https_routes(listener),
        });
        self.listeners.has_exact(host) || routes.is_some_and(|routes| routes.hosts.has_exact(host))
    }

    /// Tells whether an HTTPS listener has a rule for this host, or a default backend.
    pub fn has_rules_for(&self, listener: &Handling, host: &str) -> bool {
        self.https_routes(listener).is_some_and(|routes| {
            routes.fallback.is_some() || routes.hosts.matching(host).next().is_some()
        })
    }

    /// Tells whether the certificate for a server name may be in a Secret that is still being read.
    pub fn awaits_certificate(&self, server_name: &str) -> bool {
        let lacks_one = |listener: &Handling| match listener {
            Handling::Https(tls, _) => tls.self_signed.is_some(),
            other => matches!(other, Handling::Broken(_)),
        };
        self.awaits_secrets && self.listener(server_name).is_some_and(lacks_one)
    }

    /// Returns the rule for a request, and the target to forward.
    pub fn route(
        &self,
        security: Security<'_>,
        request: &Parts,
    ) -> Result<(Matched, Target), Refusal> {
        let mut target = Target::of(request)?;
        let matched = self.routes_for(security, &target.host())?.find(request, &mut target)?;
        Ok((matched, target))
    }

    /// Returns the rule that a new connection would get for this request, or for its TLS stream.
    /// `server_name` is empty for a client that sends none.
    pub fn rule_for(&self, server_name: &str, request: &Parts) -> Result<Arc<Rule>, Refusal> {
        let listener = self.listener(server_name).filter(|_| self.is_tls);
        let security = match listener {
            Some(Handling::Https(tls, _)) => {
                Security::Tls { server_name, client_check: tls.client_check }
            }
            Some(Handling::Terminate(_, rules) | Handling::Passthrough(rules)) => {
                let rule = rules.matching(server_name).next().cloned();
                return rule.ok_or_else(|| Refusal::bad_request("no TLSRoute is for this host"));
            }
            Some(Handling::Broken(cause)) => return Err(Refusal::bad_request(cause)),
            None if self.is_tls => {
                return Err(Refusal::bad_request("no listener on this port is for this host"));
            }
            Some(Handling::Http(_)) | None => Security::Plain,
        };
        let (matched, _) = self.route(security, request)?;
        Ok(matched.entry.rule.clone())
    }

    fn https_routes<'a>(&'a self, listener: &'a Handling) -> Option<&'a Arc<Routes>> {
        let Handling::Https(_, own) = listener else { return None };
        own.as_ref().or(self.shared_routes.as_ref())
    }

    fn routes_for(&self, security: Security<'_>, host: &str) -> Result<&Routes, Refusal> {
        let listener = self.listener(host).ok_or_else(|| {
            let (owner, port) = (&self.port.owner, self.port.number);
            let (kind, name) = (owner.kind, &owner.object);
            let cause =
                format!("no listener of the {kind} {name} on port {port} is for the host {host}");
            Refusal::new(StatusCode::NOT_FOUND, cause)
        })?;
        match (listener, security) {
            (Handling::Http(routes), Security::Plain) => Ok(routes),
            (Handling::Https(tls, _), Security::Tls { server_name, client_check })
                if let Some(routes) = self.https_routes(listener)
                    && let Some(chosen) = self.listener(server_name)
                    && self.https_routes(chosen).is_some_and(|own| Arc::ptr_eq(own, routes))
                    && tls.client_check == client_check =>
            {
                Ok(routes)
            }
            (Handling::Broken(cause), Security::Plain) => Err(Refusal::internal(cause)),
            _ => Err(Refusal::new(
                StatusCode::MISDIRECTED_REQUEST,
                format!("this connection was not made for the host {host}; open another"),
            )),
        }
    }
}
