//! Reads a rule's matches. A part that cannot be read is left out, so its 500 covers more and not less.

use super::compiler::Compiler;
use crate::http::path::normalise;
use crate::http::{Match, PathMatch, Pattern, PatternSyntax, TextMatch};
use crate::model::gateway::{
    self as spec, ApiKind, GrpcMethod, MethodMatch, RouteMatch, RouteRule,
};

impl Compiler<'_, '_> {
    pub(super) fn matches(&mut self, rule: &RouteRule) -> Vec<Match> {
        let everything = [RouteMatch::default()];
        let given = if rule.matches.is_empty() { &everything[..] } else { &rule.matches };
        given.iter().map(|route_match| self.one_match(route_match)).collect()
    }

    fn one_match(&mut self, given: &RouteMatch) -> Match {
        let path = match (&given.path, &given.method) {
            (Some(path), _) => self.path(path),
            (None, Some(MethodMatch::Grpc(method))) => self.grpc_path(method),
            (None, _) => Ok(PathMatch::Prefix(String::new())),
        };
        let mut read = Match::of_path(self.check(path).unwrap_or(PathMatch::Remainder));
        read.only_grpc = self.route.kind == ApiKind::GrpcRoute;
        if let Some(MethodMatch::Http(method)) = &given.method {
            read.method =
                self.check(method.parse().map_err(|_| format!("{method:?} is no method")));
        }
        for header in &given.headers {
            let name =
                header.name.parse().map_err(|_| format!("{:?} is no header's name", header.name));
            let pair = self.check(name).zip(self.text(header));
            // Of two names that differ only in case, Gateway API heeds the first.
            let pair = pair.filter(|(name, _)| read.headers.iter().all(|(other, _)| other != name));
            read.headers.extend(pair);
        }
        for query in &given.query_params {
            read.queries.extend(self.text(query).map(|value| (query.name.clone(), value)));
        }
        read
    }

    fn path(&mut self, given: &spec::TextMatch) -> Result<PathMatch, String> {
        let normal = || normalise(if given.value.is_empty() { "/" } else { &given.value });
        match given.r#type.as_deref().unwrap_or("PathPrefix") {
            "Exact" => Ok(PathMatch::Exact(normal()?.into_owned())),
            "PathPrefix" => Ok(PathMatch::Prefix(normal()?.trim_end_matches('/').to_owned())),
            "RegularExpression" => self.pattern(&given.value).map(PathMatch::Pattern),
            other => Err(format!("kindlb does not implement the type of path {other}")),
        }
    }

    /// A gRPC call's path is `/SERVICE/METHOD`.
    fn grpc_path(&mut self, given: &GrpcMethod) -> Result<PathMatch, String> {
        if let Some(field) = given.unknown.keys().next() {
            return Err(format!("kindlb does not implement method.{field}"));
        }
        let (service, method) = (given.service.as_deref(), given.method.as_deref());
        match (given.r#type.as_deref().unwrap_or("Exact"), service, method) {
            ("Exact", Some(service), Some(method)) => {
                Ok(PathMatch::Exact(format!("/{service}/{method}")))
            }
            ("Exact", Some(service), None) => Ok(PathMatch::Prefix(format!("/{service}"))),
            ("Exact", None, None) => Ok(PathMatch::Prefix(String::new())),
            ("Exact", None, Some(method)) => Ok(PathMatch::Method(method.to_owned())),
            ("RegularExpression", ..) => {
                let [service, method] = [service, method].map(|pattern| {
                    pattern.map_or("[^/]+", |pattern| {
                        pattern.trim_start_matches('^').trim_end_matches('$')
                    })
                });
                self.pattern(&format!("/(?:{service})/(?:{method})")).map(PathMatch::Pattern)
            }
            (other, ..) => Err(format!("kindlb does not implement the type of method {other}")),
        }
    }

    fn text(&mut self, given: &spec::TextMatch) -> Option<TextMatch> {
        let read = match given.r#type.as_deref().unwrap_or("Exact") {
            "Exact" => Ok(TextMatch::Exact(given.value.clone())),
            "RegularExpression" => self.pattern(&given.value).map(TextMatch::Pattern),
            other => Err(format!("kindlb does not implement the type of match {other}")),
        };
        self.check(read)
    }

    /// A pattern must match the whole text, as in Envoy.
    fn pattern(&mut self, text: &str) -> Result<Pattern, String> {
        self.proxy.patterns.get(PatternSyntax::Re2, "^", text, "$")
    }
}
