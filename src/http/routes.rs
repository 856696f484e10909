//! From a request's host and path to its rule.

use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use smallvec::SmallVec;

use super::{
    Entry, Handling, HostMap, ListenerTable, PathIndex, PortTable, Refusal, Rule, Syntax, Target,
};

/// An ACME server fetches its challenge from here, with no certificate and no password.
pub const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

/// The rules of one listener.
#[derive(Debug)]
pub struct Routes {
    /// Completes the message "no rule of ...".
    pub description: String,
    pub syntax: Syntax,
    pub hosts: HostMap<HostRoutes>,
    /// Handles the requests that nothing else matches, on any host.
    pub fallback: Option<Arc<Entry>>,
}

#[derive(Clone, Debug, Default)]
pub struct HostRoutes {
    pub paths: PathIndex,
    /// Handles the requests that no path matches, but never one that has fallen through from another host.
    pub default: Option<Arc<Entry>>,
    /// Unmatched requests do not fall through to less specific hosts.
    pub is_final: bool,
    /// Other interpretations of the host's paths. The guards of the rule that each one matches also apply.
    pub guards: Vec<PathIndex>,
    /// A rule whose guards apply to the whole host, except for ACME challenges.
    pub host_guard: Option<Arc<Rule>>,
}

#[derive(Clone, Debug)]
pub struct Matched {
    pub entry: Arc<Entry>,
    /// The other rules whose guards the request must pass.
    pub guards: SmallVec<[Arc<Rule>; 1]>,
}

impl Matched {
    /// Fails if the matched rule or one of the guards is invalid.
    pub fn check(&self) -> Result<(), Refusal> {
        self.guards.iter().chain([&self.entry.rule]).try_for_each(|rule| rule.check())
    }
}

impl Routes {
    pub fn new(description: String, syntax: Syntax) -> Self {
        Self { description, syntax, hosts: HostMap::default(), fallback: None }
    }

    fn find(&self, request: &Parts, target: &mut Target) -> Result<Matched, Refusal> {
        let path = target.read_path(request, self.syntax)?;
        let (host, mut guards, mut found) = (target.host(), SmallVec::new(), None);
        for (position, routes) in self.hosts.matching(&host).enumerate() {
            routes.add_guards(request, target, &path, &mut guards)?;
            let default = routes.default.as_ref().filter(|_| position == 0);
            found = routes.paths.find(request, target, &path).or(default);
            if found.is_some() || routes.is_final {
                break;
            }
        }
        let entry = found.or(self.fallback.as_ref()).ok_or_else(|| {
            let Self { description, .. } = self;
            let asked = format!("{} {host}{}", request.method, target.path);
            Refusal::new(StatusCode::NOT_FOUND, format!("no rule of {description} matches {asked}"))
        })?;
        // Each rule of a route has that route's guards.
        guards
            .retain(|rule: &mut Arc<Rule>| rule.route != entry.rule.route || rule.fault.is_some());
        Ok(Matched { entry: entry.clone(), guards })
    }
}

impl HostRoutes {
    fn add_guards(
        &self,
        request: &Parts,
        target: &Target,
        path: &[u8],
        guards: &mut SmallVec<[Arc<Rule>; 1]>,
    ) -> Result<(), Refusal> {
        if let Some(rule) = &self.host_guard
            && !path.starts_with(ACME_CHALLENGES.as_bytes())
        {
            guards.push(rule.clone());
        }
        // In nginx's patterns `$` also matches before a final line break, and in ours it does not.
        if !self.guards.is_empty() && path.contains(&b'\n') {
            return Err(Refusal::bad_request("the path has %0A in it, on a host that has a guard"));
        }
        for entry in self.guards.iter().filter_map(|index| index.find(request, target, path)) {
            if entry.rule.is_guarded() && guards.iter().all(|known| known.route != entry.rule.route)
            {
                guards.push(entry.rule.clone());
            }
        }
        Ok(())
    }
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
    pub fn listener(&self, host: &str) -> Option<&ListenerTable> {
        self.listeners.matching(host).next()
    }

    /// Tells whether the certificate for a server name may be in a Secret that is still being read.
    pub fn awaits_certificate(&self, server_name: &str) -> bool {
        let lacks_one = |listener: &ListenerTable| match &listener.handling {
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

    fn https_routes<'a>(&'a self, listener: &'a ListenerTable) -> Option<&'a Arc<Routes>> {
        let Handling::Https(_, own) = &listener.handling else { return None };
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
        match (&listener.handling, security) {
            (Handling::Http(routes), Security::Plain) => Ok(routes),
            (Handling::Https(tls, _), Security::Tls { server_name, client_check })
                if let Some(routes) = self.https_routes(listener)
                    && let Some(chosen) = self.listener(server_name)
                    && self.https_routes(chosen).is_some_and(|own| Arc::ptr_eq(own, routes))
                    && tls.client_check == client_check =>
            {
                Ok(routes)
            }
            (Handling::Broken(cause), Security::Plain) => {
                Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, cause))
            }
            _ => Err(Refusal::new(
                StatusCode::MISDIRECTED_REQUEST,
                format!("this connection was not made for the host {host}; open another"),
            )),
        }
    }
}
