//! Regular expressions from manifests.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use fancy_regex::BytesMode;

use super::Refusal;

/// This bounds a compiled expression.
const SIZE_LIMIT: usize = 1024 * 1024;
/// These two bound the time of a match that backtracks. nginx takes no longer request line either.
const MOST_BACKTRACKS: usize = 20_000;
const LONGEST_BACKTRACKED: usize = 8 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PatternSyntax {
    /// As in Envoy. Matching takes linear time.
    Re2,
    /// As in nginx, with look-around and back-references. Only a pattern that has those backtracks.
    Pcre,
}

/// A valid expression. It is compiled for the first request that needs it, because the compiled
/// form takes more memory than all the rest of its route.
#[derive(Clone)]
pub struct Pattern(Arc<(Arc<str>, OnceLock<Compiled>)>);

enum Compiled {
    Linear(regex::bytes::Regex),
    Backtracking(Box<fancy_regex::Regex>),
}

/// The whole match, and then each group. One that has not taken part is empty.
pub type Captures<'a> = Vec<&'a [u8]>;

/// `\w` is ASCII, as in Envoy and nginx.
fn compile(text: &str, syntax: PatternSyntax) -> Result<Compiled, String> {
    let linear =
        regex::bytes::RegexBuilder::new(text).unicode(false).size_limit(SIZE_LIMIT).build();
    match linear {
        Ok(regex) => Ok(Compiled::Linear(regex)),
        Err(regex::Error::Syntax(_)) if syntax == PatternSyntax::Pcre => {
            let mut builder = fancy_regex::RegexBuilder::new(text);
            builder.bytes_mode(BytesMode::Ascii).backtrack_limit(MOST_BACKTRACKS);
            let built = builder.delegate_size_limit(SIZE_LIMIT).build();
            built
                .map(|regex| Compiled::Backtracking(regex.into()))
                .map_err(|error| error.to_string())
        }
        Err(error) => {
            let error = error.to_string();
            Err(error.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned())
        }
    }
}

/// To count it as no match could take a request past a guard.
fn too_costly() -> Refusal {
    Refusal::internal("a regular expression with look-around takes too long on this request")
}

fn bounded(text: &[u8]) -> Result<&[u8], Refusal> {
    (text.len() <= LONGEST_BACKTRACKED).then_some(text).ok_or_else(too_costly)
}

impl Pattern {
    pub fn new(text: &str, syntax: PatternSyntax) -> Result<Self, String> {
        compile(text, syntax)?;
        Ok(Self(Arc::new((text.into(), OnceLock::new()))))
    }

    pub fn has_other_holders(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn text(&self) -> &Arc<str> {
        &self.0.0
    }

    pub fn is_match(&self, text: &[u8]) -> Result<bool, Refusal> {
        match self.compiled() {
            Compiled::Linear(regex) => Ok(regex.is_match(text)),
            Compiled::Backtracking(regex) => {
                regex.is_match(bounded(text)?).map_err(|_| too_costly())
            }
        }
    }

    pub fn captures<'a>(&self, text: &'a [u8]) -> Result<Option<Captures<'a>>, Refusal> {
        let part = |range: Option<Range<usize>>| &text[range.unwrap_or_default()];
        Ok(match self.compiled() {
            Compiled::Linear(regex) => {
                let groups = regex.captures(text);
                groups.map(|all| all.iter().map(|one| part(one.map(|one| one.range()))).collect())
            }
            Compiled::Backtracking(regex) => {
                let groups = regex.captures(bounded(text)?).map_err(|_| too_costly())?;
                groups.map(|all| all.iter().map(|one| part(one.map(|one| one.range()))).collect())
            }
        })
    }

    fn compiled(&self) -> &Compiled {
        let (text, compiled) = &*self.0;
        compiled.get_or_init(|| {
            compile(text, PatternSyntax::Pcre).expect("it compiled when the pattern was made")
        })
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}
