//! Turns an Ingress into the plan's input.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1 as networking;

use super::convert::{annotations, port_number, status_writer};
use crate::model::{
    ASSIGNED_IPS, Ingress, IngressBackend, IngressPath, IngressRule, IngressTls, PORTMAPS,
    PathType, PortReference, Published, StatusAddress, foreign_guard, is_read_annotation,
    nginx_annotation,
};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub fn convert(object: networking::Ingress) -> Ingress {
    let status_writer = status_writer(&object.metadata);
    let (meta, spec) = (object.metadata, object.spec.unwrap_or_default());
    let mut annotations = BTreeMap::from_iter(annotations(meta.annotations));
    let class = spec.ingress_class_name.or(annotations.remove(CLASS_ANNOTATION));
    let addresses = object.status.and_then(|status| status.load_balancer?.ingress);
    let published = Published {
        ingress: compact(addresses, |entry| StatusAddress::read(&entry.ip.unwrap_or_default())),
        assigned: annotations.remove(ASSIGNED_IPS),
        portmaps: annotations.remove(PORTMAPS),
        ..Published::default()
    };
    annotations.retain(|key, value| {
        is_read_annotation(key)
            || nginx_annotation(key).is_some()
            || foreign_guard(key, value).is_some()
    });
    let tls = |entry: networking::IngressTLS| IngressTls {
        hosts: entry.hosts.unwrap_or_default(),
        secret: entry.secret_name.filter(|name| !name.is_empty()),
    };
    Ingress {
        uid: meta.uid.unwrap_or_default(),
        version: meta.resource_version.unwrap_or_default(),
        created: meta.creation_timestamp.map_or(0, |time| time.0.as_second()),
        deleting: meta.deletion_timestamp.is_some(),
        class: class
            .map(|class| class.trim().to_ascii_lowercase())
            .filter(|class| !class.is_empty()),
        // A boxed slice has no spare capacity, which thousands of Ingresses would multiply.
        annotations: Box::from_iter(annotations).into_vec(),
        rules: compact(spec.rules, rule),
        default_backend: spec.default_backend.map(backend),
        tls: compact(spec.tls, tls),
        published,
        status_writer,
    }
}

/// `collect` would leave room for four items, and most of these lists have one.
fn compact<Given, T>(list: Option<Vec<Given>>, convert: impl Fn(Given) -> T) -> Vec<T> {
    let mut converted = Vec::with_capacity(list.as_ref().map_or(0, Vec::len));
    converted.extend(list.into_iter().flatten().map(convert));
    converted
}

fn rule(given: networking::IngressRule) -> IngressRule {
    let path = |given: networking::HTTPIngressPath| IngressPath {
        path: given.path.filter(|path| !path.is_empty()).unwrap_or_else(|| "/".to_owned()),
        kind: match given.path_type.as_str() {
            "Exact" => PathType::Exact,
            "Prefix" => PathType::Prefix,
            _ => PathType::ImplementationSpecific,
        },
        backend: backend(given.backend),
    };
    IngressRule {
        host: given.host.unwrap_or_default(),
        paths: compact(given.http.map(|http| http.paths), path),
    }
}

fn backend(given: networking::IngressBackend) -> IngressBackend {
    let Some(service) = given.service else {
        let resource = given.resource.unwrap_or_default();
        return IngressBackend::Resource(format!("{} {}", resource.kind, resource.name));
    };
    let port = service.port.unwrap_or_default();
    let named = || PortReference::Name(port.name.unwrap_or_default());
    let port = port_number(port.number).map_or_else(named, PortReference::Number);
    IngressBackend::Service { name: service.name, port }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_other_controllers_annotations_only_the_guards_are_kept() {
        let annotations =
            serde_json::json!({"haproxy.org/Allow-List": "10.0.0.1", "haproxy.org/check": "true"});
        let object = serde_json::json!({"metadata": {"annotations": annotations}});
        let kept = convert(serde_json::from_value(object).unwrap()).annotations;
        assert_eq!(kept, [("haproxy.org/allow-list".into(), "10.0.0.1".into())]);
    }
}
