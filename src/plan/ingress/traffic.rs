//! The annotations for rate limits and retries.

use std::sync::Arc;
use std::time::Duration;

use super::reader::Reader;
use super::values;
use crate::http::policy::RateLimit;
use crate::http::{Limits, Policy, Rate, Retry, RetryConditions};
use crate::model::text::is_not;
use crate::model::{Ingress, Sources, fingerprint};
use crate::plan::limits;

/// These are ingress-nginx's defaults.
const BURST_MULTIPLIER: u32 = 5;
const TRIES: u32 = 3;

pub fn rate_limit(reader: &mut Reader<'_>, ingress: &Ingress) -> Option<Arc<dyn Policy>> {
    let multiplier =
        reader.read("limit-burst-multiplier", values::number).unwrap_or(BURST_MULTIPLIER);
    let mut limit = |name| reader.read(name, values::number).filter(|count| *count > 0);
    let rates = [("limit-rps", 1), ("limit-rpm", 60)].into_iter().filter_map(|(name, seconds)| {
        let count = limit(name)?;
        Some(Rate {
            interval: Duration::from_secs(seconds) / count,
            burst: count.saturating_mul(multiplier),
        })
    });
    let limits = Limits {
        rates: rates.collect(),
        concurrent: limit("limit-connections").map(|most| most as usize),
    };
    let older_spelling = reader.read("limit-whitelist", values::ranges);
    let exempt = reader.read("limit-allowlist", values::ranges).or(older_spelling);
    if limits.rates.is_empty() && limits.concurrent.is_none() {
        return None;
    }
    // New limits begin with new counts.
    let zone = fingerprint((&ingress.uid, ingress.created, &limits));
    Some(Arc::new(RateLimit { zone, limits, exempt: exempt.unwrap_or_else(Sources::nobody) }))
}

pub fn retry(reader: &mut Reader<'_>) -> Option<Retry> {
    let named = reader.read("proxy-next-upstream", conditions);
    let tries = reader.read("proxy-next-upstream-tries", values::number);
    let within = reader
        .read("proxy-next-upstream-timeout", values::seconds)
        .filter(|limit| !limit.is_zero());
    if named.is_none() && tries.is_none() && within.is_none() {
        return None;
    }
    let usual = RetryConditions { on_error: true, on_timeout: true, ..RetryConditions::default() };
    let (conditions, codes) = named.unwrap_or((usual, Vec::new()));
    // To nginx no tries are any number of them.
    let attempts = tries.unwrap_or(TRIES).wrapping_sub(1).min(limits::RETRIES);
    Some(Retry {
        codes,
        attempts,
        backoff: Duration::ZERO,
        conditions: Some(RetryConditions { within, ..conditions }),
    })
}

fn conditions(value: &str) -> Result<(RetryConditions, Vec<u16>), String> {
    let (mut conditions, mut codes) = (RetryConditions::default(), Vec::new());
    for word in values::list(value, |word| Ok(word.to_ascii_lowercase()))? {
        match word.as_str() {
            "off" => return Ok(Default::default()),
            "error" | "invalid_header" => conditions.on_error = true,
            "timeout" => conditions.on_timeout = true,
            "non_idempotent" => conditions.non_idempotent = true,
            _ if let Some(Ok(status)) = word.strip_prefix("http_").map(values::status) => {
                codes.push(status.as_u16())
            }
            _ => return Err(is_not(&word, "a condition such as error, timeout, http_502 or off")),
        }
    }
    Ok((conditions, codes))
}
