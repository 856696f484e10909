//! Splits nginx's configuration into directives, by nginx's own rules for quotes and comments.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Debug, PartialEq, Eq)]
pub struct Directive {
    pub name: String,
    pub arguments: Vec<String>,
}

fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\r' | '\n')
}

/// A snippet may hold a credential, and clients see its errors. So only what looks like a directive is named.
pub fn shown(name: &str) -> String {
    let is_plain = name.len() <= 40
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_' || byte == b'2');
    if is_plain && !name.is_empty() {
        format!("the directive `{name}`")
    } else {
        "a directive".to_owned()
    }
}

/// A block is an error, because no directive that has one is served.
pub fn directives(text: &str) -> Result<Vec<Directive>, String> {
    let (mut rest, mut all, mut words) =
        (text.chars().peekable(), Vec::new(), Vec::<String>::new());
    loop {
        while rest.next_if(|next| is_space(*next)).is_some() {}
        let current = |words: &[String]| shown(words.first().map_or("", String::as_str));
        match rest.peek() {
            None if words.is_empty() => return Ok(all),
            None => return Err(format!("{} lacks its semicolon", current(&words))),
            Some('#') => while rest.next_if(|next| *next != '\n').is_some() {},
            Some(';' | '{' | '}') if words.is_empty() => {
                return Err("it has a stray semicolon or brace".to_owned());
            }
            Some('{' | '}') => {
                return Err(format!("kindlb does not implement {} with a block", current(&words)));
            }
            Some(';') => {
                rest.next();
                all.push(Directive {
                    name: words.remove(0),
                    arguments: std::mem::take(&mut words),
                });
            }
            Some(_) => {
                words.push(word(&mut rest).map_err(|cause| format!("{} {cause}", current(&words)))?)
            }
        }
    }
}

/// Splits an annotation that holds the arguments of one directive.
pub fn words(text: &str) -> Result<Vec<String>, String> {
    match &mut directives(&format!("value {text};"))?[..] {
        [only] => Ok(std::mem::take(&mut only.arguments)),
        _ => Err("it has a semicolon outside quotes".to_owned()),
    }
}

fn word(rest: &mut Peekable<Chars<'_>>) -> Result<String, &'static str> {
    let (quote, mut word) = (rest.next_if(|next| matches!(next, '"' | '\'')), String::new());
    loop {
        let ends_bare_word =
            |next: char| is_space(next) || next == ';' || (next == '{' && !word.ends_with('$'));
        match rest.next_if(|next| quote.is_some() || !ends_bare_word(*next)) {
            None if quote.is_none() => return Ok(word),
            None => return Err("has a quote that is not closed"),
            Some('\\') => match rest.next() {
                Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
                Some('t') => word.push('\t'),
                Some('r') => word.push('\r'),
                Some('n') => word.push('\n'),
                other => word.extend(['\\'].into_iter().chain(other)),
            },
            Some(character) if Some(character) == quote => break,
            Some(character) => word.push(character),
        }
    }
    match rest.peek() {
        Some(next) if !is_space(*next) && !matches!(next, ';' | '{' | ')') => {
            Err("lacks a space after a quote")
        }
        _ => Ok(word),
    }
}
