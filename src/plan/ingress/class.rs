//! Which Ingresses are kindlb's. Nobody who runs another controller beside it may be disturbed.

use serde::{Deserialize, Serialize};

use crate::model::text::shorten;
use crate::model::{Ingress, IngressClasses, IngressObjects, ObjectName};

const OWN_CLASSES: [&str; 2] = ["kindlb", PREDECESSOR];
const OWN_CONTROLLERS: [&str; 2] = ["kindlb.dev/ingress", "kind.sigs.k8s.io/ingress-controller"];
/// This is both its class and its field manager. What it has left behind counts as ours.
const PREDECESSOR: &str = "cloud-provider-kind";
/// Charts name the class of the retired ingress-nginx.
const NGINX: &str = "nginx";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IngressSettings {
    /// The classes that are served beside kindlb's own.
    pub classes: Vec<String>,
    /// Whether Ingresses without a class are served. `None` is unless another controller may want them.
    pub without_class: Option<bool>,
    /// Every Ingress is served as if it lacked these annotations. The keys are whole, and in lower case.
    #[serde(default)]
    pub ignored_annotations: Vec<String>,
}

/// Who serves an Ingress. Each text says why kindlb does not, and what would change that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Server {
    Kindlb,
    Another(String),
    /// Another controller may serve it, or may be gone.
    Unknown(String),
    Nobody(String),
}

impl Server {
    pub fn why_unserved(self) -> Option<String> {
        match self {
            Self::Kindlb | Self::Another(_) => None,
            Self::Unknown(reason) | Self::Nobody(reason) => Some(reason),
        }
    }
}

fn is_ours(controller: &str) -> bool {
    OWN_CONTROLLERS.contains(&controller)
}

/// Returns the other controller whose addresses are in the status.
fn other_writer(ingress: &Ingress) -> Option<String> {
    let writer = ingress.status_writer.as_deref().unwrap_or("another controller");
    (ingress.has_foreign_address() && writer != PREDECESSOR).then(|| shorten(writer, 80))
}

impl IngressSettings {
    /// Yields nothing until the classes are known.
    pub fn servers<'a>(
        &self,
        objects: &'a IngressObjects,
    ) -> impl Iterator<Item = (&'a ObjectName, Server)> {
        objects.all().filter_map(|(name, ingress)| {
            Some((name, self.server_of(ingress, objects.classes.as_ref()?)))
        })
    }

    pub fn server_of(&self, ingress: &Ingress, classes: &IngressClasses) -> Server {
        match &ingress.class {
            Some(class) => self.server_of_class(class, ingress, classes),
            None => self.server_without_class(ingress, classes),
        }
    }

    fn server_of_class(&self, class: &str, ingress: &Ingress, classes: &IngressClasses) -> Server {
        let is_wanted =
            OWN_CLASSES.contains(&class) || self.classes.iter().any(|wanted| wanted == class);
        match classes.get(class) {
            Some(controller) if is_ours(controller) => Server::Kindlb,
            Some(controller) if is_wanted => Server::Unknown(format!(
                "the IngressClass {class} belongs to {controller}; if that controller is gone, run `kubectl delete ingressclass {class}`"
            )),
            Some(controller) => {
                Server::Another(format!("the IngressClass {class} belongs to {controller}"))
            }
            None if is_wanted => Server::Kindlb,
            // As with no class, only an operator's word or another controller's work counts against it.
            None if class == NGINX
                && self.without_class != Some(false)
                && other_writer(ingress).is_none() =>
            {
                Server::Kindlb
            }
            None => {
                let class = shorten(class, 253);
                let reason = format!(
                    "its class is {class}, which has no IngressClass; `--ingress-class {class}` would serve it"
                );
                if other_writer(ingress).is_some() {
                    Server::Unknown(reason)
                } else {
                    Server::Nobody(reason)
                }
            }
        }
    }

    fn server_without_class(&self, ingress: &Ingress, classes: &IngressClasses) -> Server {
        let reason = |why: &str| {
            format!("it has no class, and {why}; `--enable-default-ingress` would serve it")
        };
        let other_class = classes.iter().find(|(_, controller)| !is_ours(controller));
        match (self.without_class, other_class, other_writer(ingress)) {
            (Some(true), ..) | (None, None, None) => Server::Kindlb,
            (_, Some((class, controller)), None) => Server::Unknown(reason(&format!(
                "the IngressClass {class} belongs to {controller}"
            ))),
            (.., Some(writer)) => {
                Server::Another(reason(&format!("{writer} has written its status")))
            }
            (Some(false), None, None) => {
                Server::Nobody(reason("kindlb runs with `--enable-default-ingress=false`"))
            }
        }
    }
}
