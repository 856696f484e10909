//! Reads the values of ingress-nginx's annotations as people type them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use ipnet::IpNet;

use crate::model::text::{entries, is_not, join};
use crate::model::{Ingress, NGINX_PREFIX, Problem, Reason, Sources, push_unique};
use crate::plan::service::annotations::parse_ranges;

/// Hands out one Ingress's annotations, and notes what is wrong with them.
#[derive(Default)]
pub struct Reader<'a> {
    /// The annotations that have not been read yet, by their name without [`NGINX_PREFIX`].
    pub unread: BTreeMap<&'a str, &'a str>,
    pub problems: Vec<Problem>,
    /// Each cause for which the Ingress fails closed.
    pub closed_for: Vec<String>,
    /// Some annotation has had an effect, or is one that only tunes nginx.
    pub has_heeded: bool,
}

impl<'a> Reader<'a> {
    pub fn new(ingress: &'a Ingress) -> Self {
        let given = ingress.annotations.iter();
        let given =
            given.filter_map(|(key, value)| Some((key.strip_prefix(NGINX_PREFIX)?, value.trim())));
        Self { unread: given.filter(|(_, value)| !value.is_empty()).collect(), ..Self::default() }
    }

    pub fn text(&mut self, name: &str) -> Option<&'a str> {
        self.read(name, Ok)
    }

    /// A value that cannot be read is ignored.
    pub fn read<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&'a str) -> Result<T, String>,
    ) -> Option<T> {
        let warn = |cause| {
            Reason::InvalidAnnotation
                .because(format!("{NGINX_PREFIX}{name}: {cause}; it is ignored"))
        };
        let read = parse(self.unread.remove(name)?);
        self.has_heeded |= read.is_ok();
        read.map_err(|cause| self.problems.push(warn(cause))).ok()
    }

    /// A value that cannot be read closes the Ingress, because to ignore it could open what it guards.
    pub fn guard<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&'a str) -> Result<T, String>,
    ) -> Option<T> {
        parse(self.text(name)?).map_err(|cause| self.close(name, &cause)).ok()
    }

    pub fn close(&mut self, name: &str, cause: &str) {
        self.has_heeded = true;
        push_unique(&mut self.closed_for, format!("{NGINX_PREFIX}{name}: {cause}"));
    }

    pub fn is_on(&mut self, name: &str) -> bool {
        self.read(name, switch).unwrap_or(false)
    }
}

pub fn switch(value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "off" => Ok(false),
        _ => Err(is_not(value, "true or false")),
    }
}

pub fn number(value: &str) -> Result<u32, String> {
    value.parse().map_err(|_| is_not(value, "a whole number"))
}

/// Reads a number and its unit. Each unit comes with its size.
fn quantity(value: &str, units: &[(&[&str], u64)]) -> Option<u64> {
    let (digits, unit) = value
        .split_at(value.find(|character: char| !character.is_ascii_digit()).unwrap_or(value.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let (_, size) = units.iter().find(|(spellings, _)| spellings.contains(&unit.as_str()))?;
    digits.parse::<u64>().ok()?.checked_mul(*size)
}

pub fn size(value: &str) -> Result<u64, String> {
    let units: [(&[&str], u64); 4] = [
        (&["", "b"], 1),
        (&["k", "kb", "ki", "kib"], 1 << 10),
        (&["m", "mb", "mi", "mib"], 1 << 20),
        (&["g", "gb", "gi", "gib"], 1 << 30),
    ];
    quantity(value, &units).ok_or_else(|| is_not(value, "a size such as 512k or 10m"))
}

pub fn seconds(value: &str) -> Result<Duration, String> {
    // Ten years is as good as for ever, and can still be added to the clock.
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
    let units: [(&[&str], u64); 5] = [
        (&["ms"], 1),
        (&["", "s"], 1000),
        (&["m"], 60_000),
        (&["h"], 3_600_000),
        (&["d"], 86_400_000),
    ];
    let read = quantity(value, &units).map(|millis| Duration::from_millis(millis).min(LONGEST));
    read.ok_or_else(|| is_not(value, "a number of seconds"))
}

pub fn redirect_code(value: &str) -> Result<StatusCode, String> {
    let status =
        value.parse().ok().filter(|status: &StatusCode| (300..=308).contains(&status.as_u16()));
    status.ok_or_else(|| is_not(value, "a status from 300 to 308"))
}

/// ingress-nginx takes a bare address for a range too.
pub fn ranges(value: &str) -> Result<Sources, String> {
    let as_range = |entry: &str| {
        entry.parse::<IpAddr>().map_or(entry.to_owned(), |address| IpNet::from(address).to_string())
    };
    let listed: Vec<String> =
        entries(value).flat_map(str::split_whitespace).map(as_range).collect();
    if listed.is_empty() {
        return Err(is_not(value, "a list of ranges"));
    }
    parse_ranges(listed.iter().map(String::as_str))
}

pub fn header_name(value: &str) -> Result<HeaderName, String> {
    value.parse().map_err(|_| is_not(value, "the name of a header or a cookie"))
}

/// A cookie's name has the same characters as a header's, and keeps its case.
pub fn cookie_name(value: &str) -> Result<String, String> {
    header_name(value).map(|_| value.to_owned())
}

pub fn header_list(value: &str) -> Result<HeaderValue, String> {
    let list = join(entries(value), ", ");
    list.parse().map_err(|_| is_not(&list, "one line of text"))
}

pub fn cookie_attribute(value: &str) -> Result<&str, String> {
    let is_valid = value.chars().all(|character| character.is_ascii_graphic() && character != ';');
    if is_valid { Ok(value) } else { Err(is_not(value, "a path or a domain")) }
}
