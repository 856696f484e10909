//! The names by which commands are told of a Service, a Gateway, a route or an Ingress.

use std::str::FromStr;

use super::{ObjectId, ObjectKind};

/// `[KIND/][[CLUSTER/]NAMESPACE/]NAME`, or a host. A namespace may well be called `ingress`, so a text
/// can be read in several ways, and the first that fits anything counts.
#[derive(Clone, Debug, derive_more::Display)]
pub struct NamePattern(String);

enum Reading<'a> {
    /// The last parts of `CLUSTER/NAMESPACE/NAME`, for one kind or for any.
    Suffix(Option<ObjectKind>, Vec<&'a str>),
    /// All Ingresses of a cluster.
    IngressesOf(&'a str),
}

impl Reading<'_> {
    fn fits(&self, ObjectId { kind, cluster, object }: &ObjectId) -> bool {
        match self {
            Self::Suffix(wanted, parts) => {
                wanted.is_none_or(|wanted| wanted == *kind)
                    && [&**cluster, &*object.namespace, &*object.name].ends_with(parts)
            }
            Self::IngressesOf(wanted) => *kind == ObjectKind::INGRESS && **cluster == **wanted,
        }
    }
}

fn readings<'a>(kind: Option<ObjectKind>, parts: &[&'a str]) -> Vec<Reading<'a>> {
    let as_written = Reading::Suffix(kind, parts.to_vec());
    match *parts {
        [name] => vec![Reading::Suffix(kind, vec!["default", name]), as_written],
        // The log has this name for the balancer that a cluster's Ingresses share.
        [cluster, "ingresses"] if kind.is_none() => vec![as_written, Reading::IngressesOf(cluster)],
        [_, _] | [_, _, _] => vec![as_written],
        _ => Vec::new(),
    }
}

impl FromStr for NamePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A name that is copied from the log has a colon behind it.
        let pattern = Self(text.trim().trim_end_matches(':').to_ascii_lowercase());
        if pattern.0.contains("://") {
            return Err("expected a name or a host, and not a URL");
        }
        if pattern.readings().is_empty() || pattern.0.split('/').any(str::is_empty) {
            return Err(
                "expected a host, NAME, NAMESPACE/NAME or CLUSTER/NAMESPACE/NAME, with a kind such as svc/ or httproute/ in front where needed",
            );
        }
        Ok(pattern)
    }
}

impl NamePattern {
    fn readings(&self) -> Vec<Reading<'_>> {
        let parts: Vec<&str> = self.0.split('/').collect();
        let mut all = readings(None, &parts);
        if let Some(kind) = self.kind() {
            all.extend(readings(Some(kind), &parts[1..]));
        }
        all
    }

    /// Returns the kind in front of the name, which may also be a namespace or a cluster.
    pub fn kind(&self) -> Option<ObjectKind> {
        ObjectKind::named(self.0.split_once('/')?.0)
    }

    /// Returns the pattern as a host, if it can be one.
    pub fn host(&self) -> Option<&str> {
        (!self.0.contains('/')).then(|| self.0.trim_end_matches('.'))
    }

    /// Tells whether the cluster is part of the pattern, or of the host `NAME.NAMESPACE.CLUSTER.test`.
    pub fn names_cluster(&self, cluster: &str) -> bool {
        let in_host =
            self.host().and_then(|host| host.strip_suffix(".test")?.splitn(3, '.').nth(2));
        in_host == Some(cluster)
            || self.readings().iter().any(|reading| match reading {
                Reading::Suffix(_, parts) => matches!(parts[..], [first, _, _] if first == cluster),
                Reading::IngressesOf(first) => *first == cluster,
            })
    }

    /// Returns those of `items` that it names. [`Scope::select`](super::Scope::select) also knows
    /// hosts and the current context.
    pub(super) fn select_by<T>(&self, mut items: Vec<T>, id: impl Fn(&T) -> ObjectId) -> Vec<T> {
        let readings = self.readings();
        let reading =
            readings.iter().find(|reading| items.iter().any(|item| reading.fits(&id(item))));
        items.retain(|item| reading.is_some_and(|reading| reading.fits(&id(item))));
        items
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
        let ids = OBJECTS.map(|object| {
            let parts: Vec<_> = object.split('/').collect();
            let kind = ObjectKind::named(parts[0]).unwrap();
            ObjectId::new(kind, parts[1], &ObjectName::new(parts[2], parts[3]))
        });
        let pattern: NamePattern = text.parse().unwrap();
        join(pattern.select_by(ids.into(), ObjectId::clone), " ")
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
