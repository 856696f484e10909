//! The rule that a GET of a URL matches.

use std::sync::Arc;

use ::url::{Host, Position, Url};
use hyper::Request;

use super::name::host_of;
use crate::doctor::Finding;
use crate::http::{Handling, PortTable, Refusal, Rule, Security};

pub type Routed = Result<Arc<Rule>, Refusal>;

pub fn find(table: &PortTable, url: &Url) -> Routed {
    let wrong = |cause: &str| Refusal::bad_request(cause);
    if table.is_tls != (url.scheme() == "https") {
        let needed = if table.is_tls { "https" } else { "http" };
        return Err(wrong(&format!("this port needs {needed}://")));
    }
    let request = Request::get(&url[..Position::AfterQuery]).body(());
    let (request, ()) = request.map_err(|error| wrong(&error.to_string()))?.into_parts();
    // A client that connects by address sends no server name.
    let host = host_of(url);
    let server_name = if matches!(url.host(), Some(Host::Domain(_))) { &*host } else { "" };
    let listener = table.listener(server_name).filter(|_| table.is_tls);
    let security = match listener.map(|listener| &listener.handling) {
        Some(Handling::Https(tls, _)) => {
            Security::Tls { server_name, client_check: tls.client_check }
        }
        Some(Handling::Terminate(_, routes) | Handling::Passthrough(routes)) => {
            let rule = routes.matching(server_name).next().cloned();
            return rule.ok_or_else(|| wrong("no TLSRoute is for this host"));
        }
        Some(Handling::Broken(cause)) => return Err(wrong(cause)),
        None if table.is_tls => return Err(wrong("no listener on this port is for this host")),
        Some(Handling::Http(_)) | None => Security::Plain,
    };
    let (matched, _) = table.route(security, &request)?;
    Ok(matched.entry.rule.clone())
}

/// What the rule then does with the request is left for the request itself to show.
pub fn finding(rule: &Routed, help: &str) -> Finding {
    match rule {
        Ok(rule) => {
            Finding::ok(format!("a GET matches the rule {} of the {}", rule.name, rule.route))
        }
        Err(refusal) => Finding::failed(&refusal.cause, help),
    }
}
