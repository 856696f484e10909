//! Regular expressions from manifests, each compiled once.

use regex::bytes::{Regex, RegexBuilder};

use super::ProxyPlanner;
use crate::model::text::shorten;
use crate::plan::limits;

impl ProxyPlanner<'_, '_> {
    /// Compiles a user's text as one group, between a start and an end of ours.
    pub fn pattern(&mut self, (start, text, end): (&str, &str, &str)) -> Result<Regex, String> {
        let whole = format!("{start}(?:{text}){end}");
        let earlier = self.before.and_then(|before| before.proxy.patterns.get(&whole));
        let compiled = self.plan.patterns.entry(whole);
        compiled
            .or_insert_with_key(|whole| earlier.cloned().unwrap_or_else(|| compile(text, whole)))
            .clone()
    }
}

/// `\w` is ASCII, as in Envoy and nginx.
fn compile(text: &str, whole: &str) -> Result<Regex, String> {
    let build = |text: &str| {
        RegexBuilder::new(text).unicode(false).size_limit(limits::PATTERN_BYTES).build()
    };
    // It is checked by itself first, or a stray bracket in it could close the group around it.
    build(text).and_then(|_| build(whole)).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("the regular expression {:?} cannot be used: {cause}", shorten(text, 80))
    })
}
