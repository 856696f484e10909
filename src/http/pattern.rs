//! Regular expressions from manifests.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use regex::bytes::{Regex, RegexBuilder};

/// This bounds a compiled expression. Matching takes linear time whatever its size.
const SIZE_LIMIT: usize = 1024 * 1024;

/// A valid expression. It is compiled for the first request that needs it, because the compiled
/// form takes more memory than all the rest of its route.
#[derive(Clone)]
pub struct Pattern(Arc<(Arc<str>, OnceLock<Regex>)>);

/// `\w` is ASCII, as in Envoy and nginx.
fn compile(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).unicode(false).size_limit(SIZE_LIMIT).build()
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        compile(text)?;
        Ok(Self(Arc::new((text.into(), OnceLock::new()))))
    }

    pub fn has_other_holders(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn text(&self) -> &Arc<str> {
        &self.0.0
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        let (text, compiled) = &*self.0;
        compiled.get_or_init(|| compile(text).expect("it compiled when the pattern was made"))
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}
