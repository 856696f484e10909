//! kindlb's block in the configuration of CoreDNS. Its markers are a stored format.
//!
//! The block does not depend on the names, because CoreDNS is slow to take in a change. It sends whole
//! domains to kindlb, which hangs up on a name that it does not have. That name, and every name while
//! kindlb is dead, then goes to a second server in the block, which forwards as the cluster's own does.
//! A hang-up has CoreDNS check kindlb's health, which it does over TCP since version 1.9.

use std::net::SocketAddr;
use std::ops::Range;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::model::{is_in_domain, normal_host};

const BEGIN: &str = "# BEGIN kindlb";
const END: &str = "# END kindlb";
/// This is a port of CoreDNS's own loopback.
const FALLBACK_PORT: u16 = 10753;

/// A Corefile, less kindlb's block.
pub struct Corefile {
    text: String,
    /// Where the block was.
    place: usize,
}

/// One server block of a Corefile.
#[derive(Default)]
struct ServerBlock<'a> {
    keys: Vec<&'a str>,
    /// The words of each line inside it.
    lines: Vec<Vec<&'a str>>,
}

impl ServerBlock<'_> {
    /// Yields each zone with its port. The root zone is empty.
    fn zones(&self) -> impl Iterator<Item = (String, &str)> {
        self.keys.iter().map(|key| {
            let key = key.trim_end_matches(',').trim_start_matches("dns://");
            let (zone, port) = key.split_once(':').unwrap_or((key, "53"));
            (normal_host(zone), port)
        })
    }

    fn root_port(&self) -> Option<&str> {
        self.zones().find_map(|(zone, port)| zone.is_empty().then_some(port))
    }

    /// Tells whether it has a say on some name of the domain that kindlb's block would take from it.
    fn is_shadowed_by(&self, domain: &str) -> bool {
        if self.root_port().is_none() {
            return self.zones().any(|(zone, _)| is_in_domain(domain, &zone));
        }
        // `rewrite` and `template` write names as regular expressions.
        let name_in =
            |word: &&str| normal_host(&word.replace(['\\', '$', '(', ')', '[', ']', '"'], ""));
        let arguments = self.lines.iter().flat_map(|words| words.iter().skip(1));
        let mut names = arguments.map(name_in).filter(|name| !name.is_empty());
        names.any(|name| is_in_domain(&name, domain) || is_in_domain(domain, &name))
    }

    /// Returns the lines that forward all other names, with their options.
    fn forwarding(&self) -> Vec<String> {
        let from = self.lines.iter().skip_while(|words| !words.starts_with(&["forward", "."]));
        let mut is_open = false;
        let own = from.take_while_inclusive(|words| {
            is_open = (is_open || words.contains(&"{")) && !words.contains(&"}");
            is_open
        });
        own.map(|words| words.join(" ")).collect()
    }
}

impl Corefile {
    pub fn read(text: &str) -> Result<Self> {
        let block = find_block(text)?.unwrap_or(0..0);
        Ok(Self { text: [&text[..block.start], &text[block.end..]].concat(), place: block.start })
    }

    pub fn without_block(self) -> String {
        self.text
    }

    /// Returns the whole text, and the domains that are left out because the Corefile deals with them.
    pub fn with_block<'a>(
        &self,
        domains: &'a [String],
        server: SocketAddr,
    ) -> Result<(String, Vec<&'a String>)> {
        let blocks = server_blocks(&self.text);
        let Some((root, port)) = blocks.iter().find_map(|own| Some((own, own.root_port()?))) else {
            bail!("its Corefile has no server for the zone `.`");
        };
        let (left_out, served): (Vec<_>, Vec<_>) =
            domains.iter().partition(|domain| blocks.iter().any(|own| own.is_shadowed_by(domain)));
        if served.is_empty() {
            return Ok((self.text.clone(), left_out));
        }
        let keys = |port: &str| served.iter().map(|domain| format!("{domain}:{port}")).join(" ");
        let forward = root.forwarding().join("\n    ");
        let (keys, fallback_keys) = (keys(port), keys(&FALLBACK_PORT.to_string()));
        let block = format!(
            "{BEGIN}: these lines are rewritten while it runs
{keys} {{
    forward . {server} 127.0.0.1:{FALLBACK_PORT} {{
        force_tcp
        policy sequential
        max_fails 1
    }}
}}
{fallback_keys} {{
    bind 127.0.0.1
    cache 30
    {forward}
}}
{END}
"
        );
        Ok(([&self.text[..self.place], &block, &self.text[self.place..]].concat(), left_out))
    }
}

pub fn block_in(text: &str) -> Option<&str> {
    Some(&text[find_block(text).ok()??])
}

/// Returns the bytes of the block, with the end of its last line.
fn find_block(text: &str) -> Result<Option<Range<usize>>> {
    let (mut start, mut offset) = (None, 0);
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with(BEGIN) {
            start.get_or_insert(offset);
        }
        offset += line.len();
        if let Some(start) = start.filter(|_| line.trim() == END) {
            return Ok(Some(start..offset));
        }
    }
    if start.is_some() {
        bail!("its Corefile has `{BEGIN}` and no `{END}`; remove that block by hand");
    }
    Ok(None)
}

fn server_blocks(text: &str) -> Vec<ServerBlock<'_>> {
    let (mut blocks, mut current, mut depth) = (Vec::new(), ServerBlock::default(), 0_usize);
    for line in text.lines() {
        let mut inside = Vec::new();
        for word in line.split_whitespace().take_while(|word| !word.starts_with('#')) {
            match (word, depth) {
                ("{", 0) => {}
                (_, 0) => current.keys.push(word),
                _ => inside.push(word),
            }
            depth = (depth + usize::from(word == "{")).saturating_sub(usize::from(word == "}"));
            if word == "}" && depth == 0 {
                current.lines.push(std::mem::take(&mut inside));
                blocks.push(std::mem::take(&mut current));
            }
        }
        current.lines.push(inside);
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    const KINDS: &str = ".:53 {
    errors
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
    }
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    reload
}";

    fn with_block(text: &str, domains: &[&str]) -> (String, Vec<String>) {
        let domains = Vec::from_iter(domains.iter().map(|domain| domain.to_string()));
        let server = "172.18.255.0:53".parse().unwrap();
        let (text, left_out) = Corefile::read(text).unwrap().with_block(&domains, server).unwrap();
        (text, left_out.into_iter().cloned().collect())
    }

    #[test]
    fn every_other_byte_stays_wherever_the_block_is() {
        for text in
            [KINDS.to_owned(), KINDS.replace('\n', "\r\n"), format!("# {{ mine\n{KINDS}\n\n")]
        {
            let (added, _) = with_block(&text, &["test", "corp.example"]);
            assert!(added.contains("test:53 corp.example:53 {\n"), "{added}");
            let forward = "    forward . /etc/resolv.conf {\n    max_concurrent 1000\n    }\n}";
            assert!(added.contains(forward), "{added}");
            assert_eq!(Corefile::read(&added).unwrap().without_block(), text);

            let moved = format!("other:53 {{\n whoami\n}}\n{added}");
            assert_eq!(with_block(&moved, &["test", "corp.example"]).0, moved);
        }
    }

    #[test]
    fn a_domain_that_the_corefile_deals_with_is_left_to_it() {
        let inside = |line: &str| KINDS.replace("errors", line);
        let beside = |keys: &str| format!("{KINDS}\n{keys} {{ whoami }}");
        for (text, domain, is_left_out) in [
            (KINDS.to_owned(), "local", true),
            (KINDS.to_owned(), "svc.cluster.local", true),
            (KINDS.to_owned(), "dev.errors", false),
            (inside("forward corp.example 10.0.0.2"), "dev.corp.example", true),
            (inside("rewrite name login.test dex.auth.svc.cluster.local"), "test", true),
            (inside(r"rewrite name regex (.*)\.Test\.$ dex.auth.svc"), "test", true),
            (inside("hosts {\n 10.0.0.1 db.corp.example\n fallthrough\n }"), "corp.example", true),
            (inside("# login.test"), "test", false),
            (inside("rewrite name latest other"), "test", false),
            (beside("a.example, dns://TEST.:53"), "test", true),
            (beside("example"), "corp.example", true),
            (beside("db.corp.example"), "corp.example", false),
        ] {
            let (changed, left_out) = with_block(&text, &[domain]);
            assert_eq!(
                (left_out.len() == 1, changed == text),
                (is_left_out, is_left_out),
                "{text}"
            );
        }
    }

    #[test]
    fn a_block_that_has_lost_its_end_is_not_guessed_at() {
        let damaged = with_block(KINDS, &["test"]).0.replace(END, "");
        assert!(Corefile::read(&damaged).is_err());
    }
}
