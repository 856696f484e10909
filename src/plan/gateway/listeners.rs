//! A Gateway's listeners, with those of its ListenerSets: which are valid, and which conflict.

use super::conditions::{ConditionDetail, detail, unknown_field};
use super::listener_status::{ListenerReport, SetPlan};
use super::references::{admits, authorities, key_pair};
use crate::http::{Hostname, ServerTls};
use crate::model::gateway::{ApiKind, GatewaySpec, ListenerEntry, Meta, Object, Reference};
use crate::model::text::{join, shorten};
use crate::model::{ANY_HOST, Port, fingerprint};
use crate::plan::reads::Reads;

/// With the value `local`, this TLS option has kindlb's own authority sign for a listener that has no Secret.
const LOCAL_CERTIFICATE: &str = "kindlb.dev/certificate";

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

/// Returns the listeners in the order of their precedence, and the ListenerSets that name the Gateway.
/// `not_accepted` is the Gateway's.
pub fn listeners_of<'a>(
    reads: &mut Reads<'a>,
    gateway: &'a Object<GatewaySpec>,
    not_accepted: Option<&ConditionDetail>,
) -> (Vec<Listener<'a>>, Vec<SetPlan>) {
    let mut listeners = read_listeners(reads, gateway, gateway, &gateway.spec.listeners);
    // The Gateway's own listeners have equal precedence, so both sides of a conflict lose.
    let conflicts: Vec<_> = listeners.iter().map(|own| conflict(own, &listeners)).collect();
    for (listener, conflict) in listeners.iter_mut().zip(conflicts) {
        listener.lose(conflict);
    }

    let (mut candidates, mut sets) = (reads.listener_sets(&gateway.meta), Vec::new());
    candidates.sort_by_key(|set| set.meta.seniority());
    for set in candidates {
        let (allowed, meta) = (&gateway.spec.allowed_listeners.namespaces, &gateway.meta);
        let not_accepted = if !admits(reads, allowed, "None", meta, &set.meta) {
            let message = format!("spec.allowedListeners of the {meta} leaves this namespace out");
            Some(detail("NotAllowed", message))
        } else if let Some(of_gateway) = not_accepted {
            Some(detail("ParentNotAccepted", &of_gateway.message))
        } else {
            let unknown = set.unknown.iter().find(|field| !field.starts_with("listeners."));
            unknown.map(|field| unknown_field(field))
        };
        if not_accepted.is_none() {
            for mut listener in read_listeners(reads, gateway, set, &set.spec.listeners) {
                listener.lose(conflict(&listener, &listeners));
                listeners.push(listener);
            }
        }
        sets.push(SetPlan { object: set.clone(), not_accepted, listeners: Vec::new() });
    }
    (listeners, sets)
}

fn read_listeners<'a, Spec>(
    reads: &mut Reads<'_>,
    gateway: &Object<GatewaySpec>,
    parent: &'a Object<Spec>,
    entries: &'a [ListenerEntry],
) -> Vec<Listener<'a>> {
    let mut listeners = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let mut report = ListenerReport { name: entry.name.clone(), ..ListenerReport::default() };
        let protocol = ListenerProtocol::of(entry).map_err(|detail| report.reject(detail)).ok();
        let own = format!("listeners.{index}.");
        let unknown = parent.unknown.iter().find_map(|field| field.strip_prefix(&own));
        let unknown = unknown.map(|field| format!("kindlb does not implement {field}; remove it"));
        if let Some(message) = unknown.or_else(|| wrong_option(entry)) {
            report.reject(detail("UnsupportedValue", message));
        }
        let tls = matches!(protocol, Some(ListenerProtocol::Https | ListenerProtocol::Terminate))
            .then(|| server_tls(reads, gateway, &parent.meta, entry, &mut report));
        if let Some(protocol) = protocol {
            choose_kinds(protocol, entry, &mut report);
        }
        let hostname = Hostname::new(entry.hostname.as_deref());
        listeners.push(Listener { parent: &parent.meta, entry, hostname, protocol, tls, report });
    }
    listeners
}

fn wrong_option(entry: &ListenerEntry) -> Option<String> {
    let is_known = |(key, value): &(&String, &String)| {
        *key == LOCAL_CERTIFICATE && value.trim().eq_ignore_ascii_case("local")
    };
    let (key, value) = entry.tls.options.iter().find(|option| !is_known(option))?;
    let given = shorten(&format!("{key}: {value}"), 120);
    Some(format!(
        "kindlb does not implement `{given}` in tls.options, but only `{LOCAL_CERTIFICATE}: local`; remove it"
    ))
}

fn server_tls(
    reads: &mut Reads<'_>,
    gateway: &Object<GatewaySpec>,
    parent: &Meta,
    entry: &ListenerEntry,
    report: &mut ListenerReport,
) -> ServerTls {
    let mut tls = ServerTls::default();
    for reference in &entry.tls.certificate_refs {
        match key_pair(reads, parent, reference, "InvalidCertificateRef") {
            Ok(pair) => tls.certificates.push(pair),
            Err(detail) => report.lacks(detail),
        }
    }
    if entry.tls.certificate_refs.is_empty() {
        if entry.tls.options.contains_key(LOCAL_CERTIFICATE) {
            tls.self_signed = Some(entry.hostname.clone().unwrap_or(ANY_HOST.to_owned()));
        } else {
            report.lacks(detail("InvalidCertificateRef", "it has no tls.certificateRefs"));
        }
    }

    let frontend = &gateway.spec.tls.frontend;
    let for_port = frontend.per_port.iter().find(|check| check.port == entry.port);
    if let Some(validation) = &for_port.map_or(&frontend.default, |check| &check.tls).validation {
        // The authorities are the Gateway's references, even for a listener of a ListenerSet.
        let references = &validation.ca_certificate_refs;
        let found = authorities(reads, &gateway.meta, references, "InvalidCACertificateKind");
        tls.client_authorities = found.valid("clients").map_err(|none| report.reject(none)).ok();
        tls.admits_anyone = validation.admits_anyone();
        report.unresolved = report.unresolved.take().or(found.unresolved);
    }
    tls.client_check = fingerprint((&tls.client_authorities, tls.admits_anyone));
    tls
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
            let message = format!("{holder} has port {port} for {}", other.entry.protocol);
            return Some(detail("ProtocolConflict", message));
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
