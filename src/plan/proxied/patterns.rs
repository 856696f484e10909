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
        self.recent_patterns.push(whole.clone());
        let compiled = self.plan.patterns.entry(whole);
        compiled
            .or_insert_with_key(|whole| earlier.cloned().unwrap_or_else(|| compile(text, whole)))
            .clone()
    }

    /// Returns the keys of the patterns that were asked for since the last call.
    pub fn take_recent_patterns(&mut self) -> Vec<String> {
        std::mem::take(&mut self.recent_patterns)
    }

    /// Keeps the patterns of a route that is reused, for the pass in which its backends change.
    pub fn keep_patterns(&mut self, keys: &[String]) {
        let earlier = |key| self.before?.proxy.patterns.get_key_value(key);
        for (key, compiled) in keys.iter().filter_map(earlier) {
            self.plan.patterns.entry(key.clone()).or_insert_with(|| compiled.clone());
        }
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
