//! Follows a name's addresses, with this machine's resolver configuration.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::LookupIpStrategy;
use itertools::Itertools;
use tokio::time::sleep;

use crate::error::describe;
use crate::model::{DnsAnswer, Family};
use crate::task::within;

/// A TTL is kept within these bounds. Names in the hosts file have none, and a laptop changes networks.
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(2);

/// Reports each answer. After an error, a family keeps its last good addresses.
pub async fn follow(name: String, report: impl Fn(DnsAnswer)) {
    let mut known: [Vec<IpAddr>; 2] = Default::default();
    loop {
        let look_up = |family| within(Duration::from_secs(10), resolve(&name, family));
        let (v4, v6) = tokio::join!(look_up(Family::V4), look_up(Family::V6));
        let found_any =
            [&v4, &v6].into_iter().flatten().any(|(addresses, _)| !addresses.is_empty());
        let mut pause = if found_any { MAX_TTL } else { RETRY };
        let mut cause = "it has no address".to_owned();
        for (known, outcome) in known.iter_mut().zip([v4, v6]) {
            match outcome {
                Ok((addresses, ttl)) if found_any => (*known, pause) = (addresses, pause.min(ttl)),
                Ok(_) => {}
                Err(error) => (cause, pause) = (describe(&error), pause.min(RETRY)),
            }
        }
        report(Some(known.concat()).filter(|addresses| !addresses.is_empty()).ok_or(cause));
        sleep(pause.max(MIN_TTL)).await;
    }
}

async fn resolve(name: &str, family: Family) -> Result<(Vec<IpAddr>, Duration)> {
    // The resolver is made anew each time, so that it follows changes to the system's configuration.
    let mut builder = TokioResolver::builder_tokio()?;
    // Asked for both at once, the resolver hides a failure of either.
    builder.options_mut().ip_strategy =
        family.either(LookupIpStrategy::Ipv4Only, LookupIpStrategy::Ipv6Only);
    builder.options_mut().timeout = Duration::from_secs(2);
    let found = match builder.build()?.lookup_ip(name).await {
        Ok(found) => found,
        Err(error) if error.is_no_records_found() => return Ok((Vec::new(), MAX_TTL)),
        Err(error) => return Err(error.into()),
    };
    let addresses =
        found.iter().filter(|address| family.holds(*address)).sorted().dedup().collect();
    Ok((addresses, found.valid_until().saturating_duration_since(Instant::now())))
}
