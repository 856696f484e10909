//! Regular expressions from manifests. Routes with the same one share it, compiled or not.

use std::collections::HashMap;
use std::sync::Arc;

use crate::http::{Pattern, PatternSyntax};
use crate::model::text::shorten;

#[derive(Clone, Default)]
pub struct Patterns {
    known: HashMap<(PatternSyntax, Arc<str>), Pattern>,
    /// How many were left when the unused ones were last dropped.
    in_use: usize,
}

impl Patterns {
    /// Returns a user's text as one group, between a start and an end of ours.
    pub fn get(
        &mut self,
        syntax: PatternSyntax,
        start: &str,
        text: &str,
        end: &str,
    ) -> Result<Pattern, String> {
        let whole = format!("{start}(?:{text}){end}");
        if let Some(known) = self.known.get(&(syntax, whole.as_str().into())) {
            return Ok(known.clone());
        }
        // The text is checked by itself first, or a stray bracket in it could close the group around it.
        let pattern = Pattern::new(text, syntax).and_then(|_| Pattern::new(&whole, syntax));
        let pattern = pattern.map_err(|cause| {
            format!("the regular expression {:?} cannot be used: {cause}", shorten(text, 80))
        })?;
        if self.known.len() > 2 * self.in_use {
            self.known.retain(|_, pattern| pattern.has_other_holders());
            self.in_use = self.known.len();
        }
        self.known.insert((syntax, pattern.text().clone()), pattern.clone());
        Ok(pattern)
    }
}
