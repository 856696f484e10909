//! A route after its rules have been compiled for one Gateway.

use std::sync::Arc;

use super::conditions::{ConditionDetail, Verdict, detail};
use crate::http::{Entry, Hostname, Rule};
use crate::model::gateway::ApiKind;
use crate::model::text::join_first;
use crate::plan::memo::RouteKey;

/// A route as one Gateway serves it.
#[derive(Debug)]
pub struct CompiledRoute {
    pub key: RouteKey,
    /// It is written `HTTPRoute NAMESPACE/NAME`.
    pub name: Arc<str>,
    pub hostnames: Vec<Hostname>,
    pub rules: Vec<Arc<Rule>>,
    pub entries: Vec<Arc<Entry>>,
    pub unresolved: Option<ConditionDetail>,
}

impl CompiledRoute {
    pub fn is_accepted(&self) -> bool {
        self.rules.is_empty() || self.rules.iter().any(|rule| rule.fault.is_none())
    }

    /// Returns the conditions for a parent that has taken it.
    pub fn acceptance(&self) -> Vec<(&'static str, Verdict)> {
        let effect = match self.key.kind {
            ApiKind::HttpRoute | ApiKind::GrpcRoute => "answers 500",
            _ => "refuses connections",
        };
        let messages: Vec<String> = (self.rules.iter())
            .filter_map(|rule| {
                Some(format!("rule {} {effect}, because {}", rule.name, rule.fault.as_ref()?))
            })
            .collect();
        let unsupported = |start: &str| {
            detail("UnsupportedValue", format!("{start}{}", join_first(3, &messages, "; ")))
        };
        match messages.len() {
            0 => vec![("Accepted", Verdict::Yes)],
            _ if !self.is_accepted() => vec![("Accepted", Verdict::No(unsupported("")))],
            // Gateway API prescribes how this message begins.
            _ => vec![
                ("Accepted", Verdict::Yes),
                ("PartiallyInvalid", Verdict::Noted(unsupported("Dropped Rule(s): "))),
            ],
        }
    }
}
