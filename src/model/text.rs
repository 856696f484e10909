//! Helpers for text that people read.

use std::fmt::Display;

use itertools::Itertools;

/// Escapes whatever could start a new log line, steer a terminal or reorder the text.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let steers = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || steers {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Cuts `text` to at most `limit` characters, and shows that it did.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn is_not(value: &str, expected: &str) -> String {
    format!("{:?} is not {expected}", shorten(value, 80))
}

/// Splits a list into its entries, however it is spaced and wherever its commas stray.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty())
}

/// Tells whether a name is the `known` one or, where that ends in `*`, begins like it.
pub fn fits(name: &str, known: &str) -> bool {
    known.strip_suffix('*').map_or(name == known, |start| name.starts_with(start))
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().join(separator)
}

pub fn mac_address(bytes: impl IntoIterator<Item = u8>) -> String {
    join(bytes.into_iter().map(|byte| format!("{byte:02x}")), ":")
}

/// Joins the first few of `items`, and says how many more there are.
pub fn join_first<T: Display>(
    shown: usize,
    items: impl IntoIterator<Item = T>,
    separator: &str,
) -> String {
    let mut items = items.into_iter();
    let first = join(items.by_ref().take(shown), separator);
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Returns the candidate that `typed` is likeliest a typo of.
pub fn closest<T: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let most_edits = (typed.len() / 3).clamp(1, 3);
    let edits = |candidate: &T| strsim::damerau_levenshtein(typed, candidate.as_ref());
    let close = candidates.into_iter().filter(|one| (1..=most_edits).contains(&edits(one)));
    close.min_by_key(edits)
}

/// Returns "; did you mean X?" for the [`closest`] candidate, or else nothing.
pub fn did_you_mean<T: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = T>) -> String {
    let closest = closest(typed, candidates);
    closest.map(|closest| format!("; did you mean {}?", closest.as_ref())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_breaks_and_terminal_escapes_become_visible() {
        assert_eq!(printable("a\nb\x1b[2Jé\u{202e}"), "a\\nb\\u{1b}[2Jé\\u{202e}");
    }

    #[test]
    fn only_a_close_name_is_suggested() {
        assert_eq!(did_you_mean("wbe", ["api", "web"]), "; did you mean web?");
        assert_eq!(did_you_mean("shop", ["api", "web", "shop"]), "");
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(shorten("ééé", 2), "éé...");
        assert_eq!(shorten("éé", 2), "éé");
    }
}
