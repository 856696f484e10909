//! The flags of `kindlb fault`.

use std::time::Duration;

use clap::{ArgGroup, Args};

use super::values::{Format, duration};
use crate::cli::scope::{NAME_HELP, ScopeFlags};
use crate::model::{ErrorShare, Fault, NamePattern, Rate, Share};

const USUAL_DURATION: Duration = Duration::from_secs(10 * 60);
const LONGEST_DURATION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// A UDP session ends after a minute of silence.
const LONGEST_DELAY: Duration = Duration::from_secs(25);

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("effect").multiple(true).requires("name").conflicts_with("clear")))]
#[command(after_help = "Without a fault, it lists those that are in force.")]
pub struct FaultFlags {
    #[arg(help = NAME_HELP)]
    pub name: Option<NamePattern>,
    /// Add this to each round trip, such as 200ms
    #[arg(long, value_name = "TIME", group = "effect", value_parser = delay)]
    delay: Option<Duration>,
    /// Vary the delay by up to this much, either way
    #[arg(long, value_name = "TIME", requires = "delay", value_parser = delay)]
    jitter: Option<Duration>,
    /// Lose this share of the packets in each direction, such as 5%
    #[arg(long, value_name = "PERCENT", group = "effect")]
    loss: Option<Share>,
    /// Reset this share of new connections
    #[arg(long, value_name = "PERCENT", group = "effect")]
    reset: Option<Share>,
    /// Drop what exceeds this in each direction, such as 1mbit
    #[arg(long, value_name = "RATE", group = "effect")]
    rate: Option<Rate>,
    /// Answer nothing at all
    #[arg(long, group = "effect")]
    blackhole: bool,
    /// Give a share of the requests this status, such as 503:10%
    #[arg(long, value_name = "CODE[:PERCENT]", group = "effect")]
    status: Option<ErrorShare>,
    /// Only on this port
    #[arg(long, requires = "effect")]
    port: Option<u16>,
    /// Only on the way to this pod
    #[arg(long, requires = "effect")]
    pod: Option<String>,
    /// End it after this [default: 10m]
    #[arg(long = "for", value_name = "TIME", requires = "effect", value_parser = lasting)]
    duration: Option<Duration>,
    /// End the faults of NAME, or all
    #[arg(long)]
    pub clear: bool,
    #[command(flatten)]
    pub scope: ScopeFlags,
    /// The format of the result
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t, ignore_case = true)]
    pub output: Format,
}

/// A bare number is refused, because its author more likely means milliseconds than seconds.
fn delay(text: &str) -> Result<Duration, &'static str> {
    let has_unit = text.trim().parse::<f64>().ok().is_none_or(|number| number == 0.0);
    let time = duration(text).ok().filter(|time| has_unit && *time <= LONGEST_DELAY);
    time.ok_or("expected a time of at most 25s, with its unit, such as 200ms")
}

fn lasting(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=LONGEST_DURATION;
    let time = duration(text).ok().filter(|time| allowed.contains(time));
    time.ok_or("expected a time from 1s to 168h, such as 90s or 5m")
}

impl FaultFlags {
    pub fn duration(&self) -> Duration {
        self.duration.unwrap_or(USUAL_DURATION)
    }

    /// Returns `None` if no fault is asked for. The error is a usage error.
    pub fn fault(&self) -> Result<Option<Fault>, String> {
        let Self { delay, loss, reset, rate, blackhole, status, port, .. } = *self;
        let jitter = self.jitter.unwrap_or_default();
        if delay.is_some_and(|delay| jitter > delay) {
            return Err(
                "--jitter can be at most --delay, because no answer can come early".to_owned()
            );
        }
        let pod = self.pod.as_ref().map(|pod| pod.trim().trim_start_matches("pod/").to_lowercase());
        let fault = Fault { delay, jitter, loss, reset, rate, blackhole, status, port, pod };
        Ok((fault != Fault::default()).then_some(fault))
    }
}
