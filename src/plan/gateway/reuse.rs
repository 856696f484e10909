//! Lets a pass take over the routes of the last one, so that a change to one costs little among thousands.

use std::sync::Arc;

use foldhash::HashMap;

use super::conditions::StatusEntry;
use super::listeners::Candidate;
use super::rules::CompiledRoute;
use super::{Planner, Scope};
use crate::model::fingerprint;
use crate::model::gateway::{GatewaySpec, GatewayUpdate, Object, RouteSpec};

/// An object that changes is replaced, so its address stands for its contents while somebody holds it.
pub fn identity(route: &Object<RouteSpec>) -> usize {
    std::ptr::from_ref(route).addr()
}

/// What one Gateway has made of a route that names it.
#[derive(Debug)]
pub struct Attachment {
    pub(super) _object: Arc<Object<RouteSpec>>,
    /// The positions of the listeners that take it.
    pub listeners: Vec<usize>,
    /// This is `None` if no listener does.
    pub compiled: Option<Arc<CompiledRoute>>,
    /// What its status is to say of the Gateway and of its ListenerSets.
    pub entries: Vec<StatusEntry>,
}

/// The routes that name one Gateway. The key is the route's [`identity`].
#[derive(Debug, Default)]
pub struct Attachments {
    pub all: HashMap<usize, Arc<Attachment>>,
    /// This stands for the namespaces and the ListenerSets as they were.
    pub(super) surroundings: u64,
}

impl Attachments {
    pub fn serves(&self, route: &Object<RouteSpec>) -> bool {
        self.all.get(&identity(route)).is_some_and(|it| it.compiled.is_some())
    }

    /// Returns the routes that some listener takes, each written `HTTPRoute NAMESPACE/NAME`.
    pub fn names(&self) -> Vec<String> {
        let compiled = self.all.values().filter_map(|it| it.compiled.as_ref());
        let mut names: Vec<String> = compiled.map(|it| it.name.to_string()).collect();
        names.sort_unstable();
        names
    }
}

/// The write that one route needs, if any, and what that was worked out from.
#[derive(Debug)]
pub struct RouteStatus {
    pub _object: Arc<Object<RouteSpec>>,
    pub attachments: Vec<Arc<Attachment>>,
    pub update: Option<GatewayUpdate>,
}

impl<'a> Planner<'a, '_, '_> {
    /// Sums up all that decides which listeners take a route, but for the Gateway's own spec.
    pub(super) fn surroundings(&self, scope: &Scope<'a>, sets: &[Candidate<'a>]) -> u64 {
        let namespaces: Vec<_> =
            self.api.namespaces.iter().map(|(name, it)| (name, &it.meta.labels)).collect();
        let sets: Vec<_> = sets
            .iter()
            .map(|(set, rejection)| (&set.meta.uid, set.meta.generation, rejection.is_some()))
            .collect();
        fingerprint((namespaces, sets, scope.gateway.controller))
    }

    /// Returns the Gateway's routes of the last pass, if its listeners are as they were then.
    pub(super) fn earlier_attachments(
        &self,
        gateway: &Object<GatewaySpec>,
        surroundings: u64,
    ) -> Option<&'a Attachments> {
        let earlier = self.proxy.before?.gateway.gateways.get(&gateway.meta.name)?;
        let is_same =
            earlier.object.spec == gateway.spec && earlier.object.unknown == gateway.unknown;
        (is_same && earlier.routes.surroundings == surroundings).then_some(&earlier.routes)
    }

    /// Follows each of the route's references again, as compiling it would, and tells whether all lead where they did.
    pub(super) fn is_current(&mut self, scope: &mut Scope<'a>, attachment: &Attachment) -> bool {
        // Nothing records what the other routes depend on. They are few, or are not meant to stay.
        let Some(compiled) =
            attachment.compiled.as_ref().filter(|it| it.object.meta.kind.uses_proxy())
        else {
            return false;
        };
        compiled.backends.iter().all(|earlier| {
            self.resolve(scope, &compiled.object.meta, earlier.key, &earlier.reference).digest
                == earlier.digest
        })
    }
}
