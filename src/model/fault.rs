//! The faults that `kindlb fault` asks for, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::object_id::ObjectId;
use super::text::join;

/// What is done to an object's traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// This is added to each round trip.
    pub delay: Option<Duration>,
    /// The delay varies evenly by up to this much, either way.
    pub jitter: Duration,
    pub loss: Option<Share>,
    pub reset: Option<Share>,
    pub rate: Option<Rate>,
    pub blackhole: bool,
    pub status: Option<ErrorShare>,
    /// Without these two it is for every port and every pod.
    pub port: Option<u16>,
    pub pod: Option<String>,
}

impl Fault {
    pub fn drops_packets(&self) -> bool {
        self.blackhole || self.loss.is_some() || self.rate.is_some()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.delay.map(|delay| format!("delay {}", spell_duration(delay))),
            (!self.jitter.is_zero()).then(|| format!("jitter {}", spell_duration(self.jitter))),
            self.loss.map(|share| format!("loss {share}")),
            self.reset.map(|share| format!("reset {share}")),
            self.rate.map(|rate| format!("rate {rate}")),
            self.blackhole.then(|| "blackhole".to_owned()),
            self.status.map(|status| format!("status {status}")),
            self.port.map(|port| format!("port {port}")),
            self.pod.as_ref().map(|pod| format!("pod {pod}")),
        ];
        f.write_str(&join(parts.into_iter().flatten(), ", "))
    }
}

/// Writes a time as the flags take it, such as `200ms` or `9m 30s`.
pub fn spell_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// A request to the daemon.
#[derive(Debug, Serialize, Deserialize)]
pub enum FaultChange {
    /// It replaces the fault that has the same target, port and pod.
    Add { target: ObjectId, fault: Fault, duration: Duration },
    /// This ends the faults that have these IDs.
    Clear(Vec<u64>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ActiveFault {
    pub id: u64,
    pub target: ObjectId,
    pub fault: Fault,
    pub until: Instant,
}

/// A part of all packets, connections or requests, above 0 and at most 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{}%", f64::from(*per_million) / 10_000.0)]
pub struct Share {
    per_million: u32,
}

impl Share {
    const MILLION: u32 = 1_000_000;
    pub const ALL: Self = Self { per_million: Self::MILLION };

    /// Returns the share as a numerator and a denominator.
    pub fn fraction(self) -> (usize, usize) {
        (self.per_million as usize, Self::MILLION as usize)
    }

    /// Draws lots.
    pub fn strikes(self) -> bool {
        fastrand::u32(..Self::MILLION) < self.per_million
    }
}

impl FromStr for Share {
    type Err = &'static str;

    /// The sign is needed, because 0.5 could mean a half or half a percent.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.trim().strip_suffix('%').and_then(|own| own.trim().parse::<f64>().ok());
        let percent = percent.filter(|percent| (0.0001..=100.0).contains(percent));
        let percent = percent.ok_or("expected a percentage from 0.0001% to 100%, such as 5%")?;
        Ok(Self { per_million: (percent * 10_000.0).round() as u32 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    bits_per_second: u64,
}

impl Rate {
    const UNITS: [(&str, f64); 3] = [("gbit", 1e9), ("mbit", 1e6), ("kbit", 1e3)];

    pub fn bytes_per_second(self) -> u64 {
        self.bits_per_second / 8
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    /// `mbps` is refused, because it means bytes to `tc` and bits to most people. A second's worth of
    /// the least rate is one full packet, and more than the greatest would overflow in the kernel.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let in_unit = |(unit, factor): (&str, f64)| {
            let number = text.trim_end_matches("/s").strip_suffix(unit)?;
            Some(number.trim().parse::<f64>().ok()? * factor)
        };
        let bits = Self::UNITS.into_iter().find_map(in_unit);
        let bits = bits.filter(|bits| (16e3..=100e9).contains(bits));
        let bits = bits.ok_or("expected a rate from 16kbit to 100gbit, such as 1mbit")?;
        Ok(Self { bits_per_second: bits.round() as u64 })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.bits_per_second as f64;
        let unit = Self::UNITS.into_iter().find(|(_, factor)| bits >= *factor);
        let (unit, factor) = unit.unwrap_or(("bit", 1.0));
        write!(f, "{}{unit}", bits / factor)
    }
}

/// A share of the requests, and the status that they get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{code}:{share}")]
pub struct ErrorShare {
    pub code: u16,
    pub share: Share,
}

impl FromStr for ErrorShare {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (code, share) = text.split_once(':').unwrap_or((text, "100%"));
        let code = code.trim().parse().ok().filter(|code| (400..600).contains(code));
        let code = code.ok_or("expected a status from 400 to 599, such as 503 or 503:10%")?;
        Ok(Self { code, share: share.parse()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt<T: FromStr + ToString>(text: &str) -> Option<String> {
        text.parse::<T>().ok().map(|value| value.to_string())
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        for (text, share) in [(" 5 % ", "5%"), ("0.01%", "0.01%"), ("100%", "100%")] {
            assert_eq!(spelt::<Share>(text).as_deref(), Some(share));
        }
        for (text, rate) in [("1Mbit", "1mbit"), ("1500 kbit/s", "1.5mbit"), ("0.1gbit", "100mbit")]
        {
            assert_eq!(spelt::<Rate>(text).as_deref(), Some(rate));
        }
        assert_eq!("1mbit".parse::<Rate>().unwrap().bytes_per_second(), 125_000);
        assert_eq!(spelt::<ErrorShare>("503").as_deref(), Some("503:100%"));
        assert_eq!(spelt::<ErrorShare>("429 : 10%").as_deref(), Some("429:10%"));
    }

    #[test]
    fn what_is_ambiguous_or_out_of_range_is_refused() {
        for text in ["", "5", "0.5", "0%", "-1%", "101%", "nan%", "inf%"] {
            assert_eq!(spelt::<Share>(text), None, "{text}");
        }
        for text in ["1000000", "1mbps", "1mb", "8kbit", "101gbit", "nanmbit"] {
            assert_eq!(spelt::<Rate>(text), None, "{text}");
        }
        for text in ["200", "600", "5xx", "503:10", "503:"] {
            assert_eq!(spelt::<ErrorShare>(text), None, "{text}");
        }
    }
}
