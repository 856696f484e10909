//! The names by which commands are told of a Service, a Gateway or an Ingress.

use std::fmt;
use std::str::FromStr;

use super::{Owner, OwnerKind};

/// `[KIND/][[CLUSTER/]NAMESPACE/]NAME`. A namespace may well be called `ingress`, so a text can be
/// read in several ways, and the first that fits anything counts.
#[derive(Clone, Debug)]
pub struct NamePattern(String);

enum Reading<'a> {
    /// The last parts of `CLUSTER/NAMESPACE/NAME`, for one kind or for any.
    Suffix(Option<OwnerKind>, Vec<&'a str>),
    /// All Ingresses of a cluster.
    IngressesOf(&'a str),
}

impl Reading<'_> {
    fn fits(&self, Owner { kind, cluster, object }: &Owner) -> bool {
        match self {
            Self::Suffix(wanted, parts) => {
                wanted.is_none_or(|wanted| wanted == *kind)
                    && [&**cluster, &*object.namespace, &*object.name].ends_with(parts)
            }
            Self::IngressesOf(wanted) => *kind == OwnerKind::Ingress && **cluster == **wanted,
        }
    }
}

fn readings<'a>(kind: Option<OwnerKind>, parts: &[&'a str]) -> Vec<Reading<'a>> {
    let as_written = Reading::Suffix(kind, parts.to_vec());
    match *parts {
        [name] => vec![Reading::Suffix(kind, vec!["default", name]), as_written],
        // The log has this name for the balancer that a cluster's Ingresses share.
        [cluster, "ingresses"] if kind.is_none() => vec![as_written, Reading::IngressesOf(cluster)],
        [_, _] | [_, _, _] => vec![as_written],
        _ => Vec::new(),
    }
}

/// kubectl puts the group behind the kind, as in `ingress.networking.k8s.io/shop`.
fn kind_named(word: &str) -> Option<OwnerKind> {
    match word.split('.').next()? {
        "svc" | "service" | "services" => Some(OwnerKind::Service),
        "gtw" | "gateway" | "gateways" => Some(OwnerKind::Gateway),
        "ing" | "ingress" | "ingresses" => Some(OwnerKind::Ingress),
        _ => None,
    }
}

impl FromStr for NamePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A name that is copied from the log has a colon behind it.
        let pattern = Self(text.trim().trim_end_matches(':').to_ascii_lowercase());
        if pattern.readings().is_empty() || pattern.0.split('/').any(str::is_empty) {
            return Err(
                "expected NAME, NAMESPACE/NAME or CLUSTER/NAMESPACE/NAME, with svc/, gateway/ or ingress/ in front where needed",
            );
        }
        Ok(pattern)
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl NamePattern {
    fn readings(&self) -> Vec<Reading<'_>> {
        let parts: Vec<&str> = self.0.split('/').collect();
        let mut all = readings(None, &parts);
        if let Some(kind) = kind_named(parts[0]) {
            all.extend(readings(Some(kind), &parts[1..]));
        }
        all
    }

    /// Returns those of `owners` that it means, which are several if it is ambiguous.
    pub fn select(&self, mut owners: Vec<Owner>) -> Vec<Owner> {
        let readings = self.readings();
        let reading =
            readings.iter().find(|reading| owners.iter().any(|owner| reading.fits(owner)));
        owners.retain(|owner| reading.is_some_and(|reading| reading.fits(owner)));
        owners
    }
}

impl Owner {
    /// Returns the pattern that means this object and no other.
    pub fn full_name(&self) -> String {
        match self.kind {
            OwnerKind::Service => format!("svc/{self}"),
            OwnerKind::Gateway => format!("gateway/{self}"),
            OwnerKind::Ingress => format!("ingress/{self}"),
            OwnerKind::System => self.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ObjectName;
    use crate::model::text::join;

    const OBJECTS: [&str; 7] = [
        "svc/a/default/web",
        "svc/a/shop/web",
        "svc/a/shop/db",
        "svc/b/shop/db",
        "svc/a/ingress/nginx",
        "ingress/a/shop/cart",
        "gateway/a/shop/cart",
    ];

    fn selected(text: &str) -> String {
        let owners = OBJECTS.map(|object| {
            let parts: Vec<_> = object.split('/').collect();
            Owner::new(
                kind_named(parts[0]).unwrap(),
                parts[1],
                &ObjectName::new(parts[2], parts[3]),
            )
        });
        let pattern: NamePattern = text.parse().unwrap();
        join(pattern.select(owners.into()).iter().map(Owner::full_name), " ")
    }

    #[test]
    fn each_form_finds_what_it_means() {
        for (text, expected) in [
            ("web", "svc/a/default/web"),
            (" Service/Web ", "svc/a/default/web"),
            ("nginx", "svc/a/ingress/nginx"),
            ("ingress/nginx", "svc/a/ingress/nginx"),
            ("db", "svc/a/shop/db svc/b/shop/db"),
            ("b/shop/db:", "svc/b/shop/db"),
            ("cart", "ingress/a/shop/cart gateway/a/shop/cart"),
            ("ingress.networking.k8s.io/cart", "ingress/a/shop/cart"),
            ("gateway/shop/cart", "gateway/a/shop/cart"),
            ("a/ingresses", "ingress/a/shop/cart"),
            ("default/db", ""),
        ] {
            assert_eq!(selected(text), expected, "{text}");
        }
        OBJECTS.into_iter().for_each(|name| assert_eq!(selected(name), name));
    }

    #[test]
    fn what_cannot_be_a_name_is_refused() {
        for text in ["", "svc/", "/web", "a//web", "a/b/c/d"] {
            assert!(text.parse::<NamePattern>().is_err(), "{text}");
        }
    }
}
