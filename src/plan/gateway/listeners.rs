//! A Gateway's listeners, with those of its ListenerSets: which are valid, and which conflict.

use std::sync::Arc;

use super::conditions::{ConditionDetail, detail, unknown_field};
use super::input::GatewayInput;
use super::listener_status::ListenerReport;
use super::planner::Planner;
use super::references::admits;
use crate::http::{Hostname, ServerTls};
use crate::model::gateway::{
    ApiKind, GatewaySpec, ListenerEntry, ListenerSetSpec, Meta, Object, Reference,
};
use crate::model::text::join;
use crate::model::{Port, fingerprint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenerProtocol {
    Http,
    Https,
    Terminate,
    Passthrough,
    Tcp,
    Udp,
}

impl ListenerProtocol {
    fn of(entry: &ListenerEntry) -> Result<Self, ConditionDetail> {
        match (entry.protocol.as_str(), entry.tls.mode.as_deref().unwrap_or("Terminate")) {
            ("HTTP", _) => Ok(Self::Http),
            ("HTTPS", "Terminate") => Ok(Self::Https),
            ("TLS", "Terminate") => Ok(Self::Terminate),
            ("TLS", "Passthrough") => Ok(Self::Passthrough),
            ("TCP", _) => Ok(Self::Tcp),
            ("UDP", _) => Ok(Self::Udp),
            (protocol @ ("HTTPS" | "TLS"), mode) => Err(detail(
                "UnsupportedValue",
                format!("{protocol} is not served in the mode {mode}"),
            )),
            (other, _) => Err(detail(
                "UnsupportedProtocol",
                format!("{other} is not HTTP, HTTPS, TLS, TCP or UDP"),
            )),
        }
    }

    fn route_kinds(self) -> &'static [ApiKind] {
        match self {
            Self::Http | Self::Https => &[ApiKind::HttpRoute, ApiKind::GrpcRoute],
            Self::Terminate | Self::Passthrough => &[ApiKind::TlsRoute],
            Self::Tcp => &[ApiKind::TcpRoute],
            Self::Udp => &[ApiKind::UdpRoute],
        }
    }

    pub fn is_tls(self) -> bool {
        matches!(self, Self::Https | Self::Terminate | Self::Passthrough)
    }

    pub fn port(self, number: u16) -> Port {
        if self == Self::Udp { Port::udp(number) } else { Port::tcp(number) }
    }
}

pub struct Listener<'a> {
    /// The Gateway or the ListenerSet that declares the listener.
    pub parent: &'a Meta,
    pub entry: &'a ListenerEntry,
    pub hostname: Hostname,
    /// This is `None` if the protocol is unsupported, or the listener has lost a conflict.
    pub protocol: Option<ListenerProtocol>,
    pub tls: Option<ServerTls>,
    pub report: ListenerReport,
}

/// A ListenerSet that names a Gateway, and why the Gateway does not accept it.
pub type Candidate<'a> = (&'a Arc<Object<ListenerSetSpec>>, Option<ConditionDetail>);

impl<'a> Planner<'a, '_> {
    /// Returns the listeners in the order of their precedence, and the ListenerSets that name the Gateway.
    pub(super) fn listeners_of(
        &mut self,
        input: &GatewayInput<'a>,
    ) -> (Vec<Listener<'a>>, Vec<Candidate<'a>>) {
        let gateway = input.object;
        let mut listeners =
            self.read_listeners(gateway, &gateway.meta, &gateway.spec.listeners, &gateway.unknown);
        // The Gateway's own listeners have equal precedence, so both sides of a conflict lose.
        let conflicts: Vec<_> =
            listeners.iter().map(|listener| conflict(listener, &listeners)).collect();
        for (listener, conflict) in listeners.iter_mut().zip(conflicts) {
            listener.lose(conflict);
        }

        let mut sets: Vec<Candidate<'a>> = self
            .proxy
            .reads
            .listener_sets(&gateway.meta)
            .into_iter()
            .map(|set| (set, self.why_set_not_accepted(input, set)))
            .collect();
        sets.sort_by_key(|(set, _)| set.meta.seniority());
        for (set, _) in sets.iter().filter(|(_, not_accepted)| not_accepted.is_none()) {
            for mut listener in
                self.read_listeners(gateway, &set.meta, &set.spec.listeners, &set.unknown)
            {
                listener.lose(conflict(&listener, &listeners));
                listeners.push(listener);
            }
        }
        (listeners, sets)
    }

    fn why_set_not_accepted(
        &mut self,
        input: &GatewayInput<'_>,
        set: &Object<ListenerSetSpec>,
    ) -> Option<ConditionDetail> {
        let gateway = input.object;
        if !admits(
            &mut self.proxy.reads,
            &gateway.spec.allowed_listeners.namespaces,
            "None",
            &gateway.meta,
            &set.meta,
        ) {
            let message =
                format!("spec.allowedListeners of the {} leaves this namespace out", gateway.meta);
            return Some(detail("NotAllowed", message));
        }
        if let Some(not_accepted) = &input.not_accepted {
            return Some(detail("ParentNotAccepted", &not_accepted.message));
        }
        let unknown = set.unknown.iter().find(|field| !field.starts_with("listeners."));
        unknown.map(|field| unknown_field(field))
    }

    fn read_listeners(
        &mut self,
        gateway: &Object<GatewaySpec>,
        parent: &'a Meta,
        entries: &'a [ListenerEntry],
        unknown: &[String],
    ) -> Vec<Listener<'a>> {
        let mut listeners = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let mut report =
                ListenerReport { name: entry.name.clone(), ..ListenerReport::default() };
            let protocol = ListenerProtocol::of(entry).map_err(|detail| report.reject(detail)).ok();
            let own = format!("listeners.{index}.");
            let unknown = unknown.iter().find_map(|field| field.strip_prefix(&own));
            if let Some(field) =
                unknown.or((!entry.tls.options.is_empty()).then_some("tls.options"))
            {
                report.reject(detail(
                    "UnsupportedValue",
                    format!("kindlb does not implement {field}; remove it"),
                ));
            }
            let mut tls = None;
            if let Some(protocol) = protocol {
                if matches!(protocol, ListenerProtocol::Https | ListenerProtocol::Terminate) {
                    tls = Some(self.server_tls(gateway, parent, entry, &mut report));
                }
                choose_kinds(protocol, entry, &mut report);
            }
            let hostname = Hostname::new(entry.hostname.as_deref());
            listeners.push(Listener { parent, entry, hostname, protocol, tls, report });
        }
        listeners
    }

    fn server_tls(
        &mut self,
        gateway: &Object<GatewaySpec>,
        parent: &Meta,
        entry: &ListenerEntry,
        report: &mut ListenerReport,
    ) -> ServerTls {
        let mut certificates = Vec::new();
        for reference in &entry.tls.certificate_refs {
            match self.key_pair(parent, reference, "InvalidCertificateRef") {
                Ok(pair) => certificates.push(pair),
                Err(detail) => report.lacks(detail),
            }
        }
        if entry.tls.certificate_refs.is_empty() {
            report.lacks(detail("InvalidCertificateRef", "it has no tls.certificateRefs"));
        }

        let frontend = &gateway.spec.tls.frontend;
        let for_port = frontend.per_port.iter().find(|check| check.port == entry.port);
        let validation = for_port.map_or(&frontend.default, |check| &check.tls).validation.as_ref();
        let mut client_authorities = None;
        if let Some(validation) = validation {
            // The authorities are the Gateway's references, even for a listener of a ListenerSet.
            let (valid, unresolved) = self.authorities(
                &gateway.meta,
                &validation.ca_certificate_refs,
                "InvalidCACertificateKind",
            );
            if valid.is_none() {
                let cause = unresolved.as_ref().map_or("it names none", |detail| &detail.message);
                report.reject(detail(
                    "NoValidCACertificate",
                    format!("no authority can check clients: {cause}"),
                ));
            }
            report.unresolved = report.unresolved.take().or(unresolved);
            client_authorities = valid;
        }
        let admits_anyone = validation.is_some_and(|validation| validation.admits_anyone());
        let client_check = fingerprint((&client_authorities, admits_anyone));
        ServerTls {
            certificates,
            client_authorities,
            admits_anyone,
            client_check,
            self_signed: None,
        }
    }
}

fn choose_kinds(protocol: ListenerProtocol, entry: &ListenerEntry, report: &mut ListenerReport) {
    let (possible, listed) = (protocol.route_kinds(), &entry.allowed_routes.kinds);
    let is = |listed: &Reference, kind: &ApiKind| listed.gateway_kind() == Some(kind.name());
    let is_wanted =
        |kind: &&ApiKind| listed.is_empty() || listed.iter().any(|reference| is(reference, kind));
    report.kinds = possible.iter().filter(is_wanted).copied().collect();
    if let Some(stray) =
        listed.iter().find(|reference| !possible.iter().any(|kind| is(reference, kind)))
    {
        let message = format!(
            "a listener for {} takes {}, and not {}",
            entry.protocol,
            join(possible, " and "),
            stray.full_kind()
        );
        let invalid = detail("InvalidRouteKinds", message);
        if report.kinds.is_empty() {
            report.lacks(invalid);
        } else {
            report.unresolved.get_or_insert(invalid);
        }
    }
}

/// Says why a connection could not tell `listener` from one of `others`.
fn conflict(listener: &Listener<'_>, others: &[Listener<'_>]) -> Option<ConditionDetail> {
    let ours = listener.protocol?;
    let port = ours.port(listener.entry.port);
    others.iter().filter(|other| !std::ptr::eq(other.entry, listener.entry)).find_map(|other| {
        let theirs = other.protocol.filter(|protocol| protocol.port(other.entry.port) == port)?;
        let holder = format!("the listener {} of the {}", other.entry.name, other.parent);
        if ours != theirs && !(ours.is_tls() && theirs.is_tls()) {
            return Some(detail(
                "ProtocolConflict",
                format!("{holder} has port {port} for {}", other.entry.protocol),
            ));
        }
        (listener.hostname == other.hostname).then(|| {
            detail("HostnameConflict", format!("{holder} has port {port} with the same hostname"))
        })
    })
}

impl Listener<'_> {
    fn lose(&mut self, conflict: Option<ConditionDetail>) {
        if conflict.is_some() {
            self.protocol = None;
            self.report.is_conflicted = true;
            self.report.not_programmed.clone_from(&conflict);
            self.report.not_accepted = conflict;
        }
    }
}

/// Returns the reports on the listeners of one Gateway or ListenerSet.
pub fn reports(listeners: &[Listener<'_>], parent: &Meta) -> Vec<ListenerReport> {
    let own = listeners.iter().filter(|listener| std::ptr::eq(listener.parent, parent));
    own.map(|listener| listener.report.clone()).collect()
}
