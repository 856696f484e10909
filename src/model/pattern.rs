//! The names by which commands are told of a Service, a Gateway or an Ingress.

use std::fmt;
use std::str::FromStr;

use super::{Owner, OwnerKind};

/// `[KIND/][[CLUSTER/]NAMESPACE/]NAME`. A namespace may well be called `ingress`, so a text can be
/// read in several ways, and the first that fits anything counts.
#[derive(Clone, Debug)]
pub struct NamePattern {
    text: String,
    readings: Vec<Reading>,
}

/// A part that is `None` fits anything.
#[derive(Clone, Debug)]
struct Reading {
    kind: Option<OwnerKind>,
    cluster: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
}

impl Reading {
    fn fits(&self, owner: &Owner) -> bool {
        let is =
            |part: &Option<String>, found: &str| part.as_ref().is_none_or(|part| part == found);
        self.kind.is_none_or(|kind| kind == owner.kind)
            && is(&self.cluster, &owner.cluster)
            && is(&self.namespace, &owner.object.namespace)
            && is(&self.name, &owner.object.name)
    }
}

fn readings(kind: Option<OwnerKind>, parts: &[&str]) -> Vec<Reading> {
    let reading = |cluster: Option<&str>, namespace: Option<&str>, name: &str| Reading {
        kind,
        cluster: cluster.map(str::to_owned),
        namespace: namespace.map(str::to_owned),
        name: Some(name.to_owned()),
    };
    match *parts {
        [name] => vec![reading(None, Some("default"), name), reading(None, None, name)],
        // The log has this name for the balancer that a cluster's Ingresses share.
        [cluster, name @ "ingresses"] if kind.is_none() => {
            let shared = reading(Some(cluster), None, name);
            let shared = Reading { kind: Some(OwnerKind::Ingress), name: None, ..shared };
            vec![reading(None, Some(cluster), name), shared]
        }
        [namespace, name] => vec![reading(None, Some(namespace), name)],
        [cluster, namespace, name] => vec![reading(Some(cluster), Some(namespace), name)],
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
        let text = text.trim().trim_end_matches(':').to_ascii_lowercase();
        let parts: Vec<&str> = text.split('/').collect();
        let mut all = readings(None, &parts);
        if let Some(kind) = kind_named(parts[0]) {
            all.extend(readings(Some(kind), &parts[1..]));
        }
        if all.is_empty() || parts.contains(&"") {
            return Err(
                "expected NAME, NAMESPACE/NAME or CLUSTER/NAMESPACE/NAME, with svc/, gateway/ or ingress/ in front where needed",
            );
        }
        Ok(Self { text, readings: all })
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl NamePattern {
    /// Returns those of `owners` that it means, which are several if it is ambiguous.
    pub fn select(&self, mut owners: Vec<Owner>) -> Vec<Owner> {
        let reading =
            self.readings.iter().find(|reading| owners.iter().any(|owner| reading.fits(owner)));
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
