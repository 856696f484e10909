//! kindlb's lines in the bytes of a hosts file. All other bytes are the user's, and are never decoded.

use std::net::IpAddr;

use crate::model::{HostName, Hosts};

const BEGIN: &str = "# BEGIN kindlb: these lines are rewritten while it runs";
/// Appended to `BEGIN` if the file did not end with a line break.
const ADDED_BREAK: &str = " (it added the line break before them)";
const END: &str = "# END kindlb";
/// Ends each of our entries, to tell them from lines that others put into the block.
const TAG: &str = " # kindlb";
/// With trailing spaces, forms a padding line.
const FILLER: &str = "#kindlb-filler";
const BOM: &[u8] = b"\xef\xbb\xbf";

pub const SHORTEST_FILLER: usize = FILLER.len() + 1;

pub fn filler(length: usize) -> Vec<u8> {
    [FILLER.as_bytes(), &vec![b' '; length - SHORTEST_FILLER], b"\n"].concat()
}

/// Returns the file as it would be if kindlb had never written to it.
pub fn without_ours(file: &[u8]) -> Vec<u8> {
    split(file).0
}

/// Returns the names that an earlier kindlb has written.
pub fn entries(file: &[u8]) -> Hosts {
    split(file).1
}

fn split(file: &[u8]) -> (Vec<u8>, Hosts) {
    let rest = file.strip_prefix(BOM).unwrap_or(file);
    let (mut kept, mut hosts) = (file[..file.len() - rest.len()].to_vec(), Hosts::new());
    let mut is_in_block = false;
    // The position in `kept` of the line break that we added.
    let mut added_break = None;
    for line in rest.split_inclusive(|byte| *byte == b'\n') {
        let text = line.trim_ascii_end();
        if let Some(before) = text.strip_suffix(FILLER.as_bytes()) {
            // Filler may have been appended to an unterminated line.
            if !before.is_empty() {
                kept.extend([before, b"\n"].concat());
                added_break = Some(kept.len() - 1..kept.len());
            }
        } else if let Some(note) = text.strip_prefix(BEGIN.as_bytes()) {
            is_in_block = true;
            let unbroken = kept.strip_suffix(b"\r\n").or(kept.strip_suffix(b"\n"));
            added_break = unbroken
                .filter(|_| note == ADDED_BREAK.as_bytes())
                .map(|text| text.len()..kept.len());
        } else if text == END.as_bytes() {
            is_in_block = false;
        } else if let Some((address, name)) = entry(text).filter(|_| is_in_block) {
            hosts.entry(name).or_default().push(address);
        } else {
            kept.extend(line);
        }
    }
    // Remove our line break, unless somebody has added a line after it.
    if let Some(added) = added_break.filter(|range| range.end == kept.len()) {
        kept.truncate(added.start);
    }
    (kept, hosts)
}

/// Returns the file with a block for `hosts` at its end, or with none if there are no names.
pub fn with_block(file: &[u8], hosts: &Hosts) -> Vec<u8> {
    let mut edited = without_ours(file);
    if hosts.is_empty() {
        return edited;
    }
    let has_returns = edited.windows(2).any(|pair| pair == b"\r\n");
    let line_end =
        if has_returns || (cfg!(windows) && !edited.contains(&b'\n')) { "\r\n" } else { "\n" };
    let mut block = match edited.strip_prefix(BOM).unwrap_or(&edited).last() {
        None | Some(b'\n') => format!("{BEGIN}{line_end}"),
        // A bare LF would form a CRLF with the user's CR, and cleanup would remove both.
        Some(b'\r') => format!("\r\n{BEGIN}{ADDED_BREAK}{line_end}"),
        Some(_) => format!("{line_end}{BEGIN}{ADDED_BREAK}{line_end}"),
    };
    for (name, addresses) in hosts {
        block.extend(addresses.iter().map(|address| format!("{address} {name}{TAG}{line_end}")));
    }
    edited.extend(format!("{block}{END}{line_end}").bytes());
    edited
}

fn entry(line: &[u8]) -> Option<(IpAddr, HostName)> {
    let (address, name) = str::from_utf8(line).ok()?.strip_suffix(TAG)?.split_once(' ')?;
    Some((address.parse().ok()?, name.parse().ok()?))
}
