//! The rule that a GET of a URL matches.

use std::sync::Arc;

use ::url::{Host, Position, Url};
use hyper::Request;

use super::name::host_of;
use crate::doctor::Finding;
use crate::http::{PortTable, Refusal, Rule};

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
    table.rule_for(server_name, &request)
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
