//! What compiling one route for one Gateway works with.

use super::conditions::ConditionDetail;
use super::parent::Parent;
use super::routes::Attachment;
use crate::model::gateway::Meta;
use crate::plan::proxied::ProxyPlanner;

/// Of each kind of problem, only the first is kept.
pub struct Compiler<'a, 'b> {
    pub proxy: &'b mut ProxyPlanner<'a>,
    pub parent: &'b Parent,
    pub route: &'b Meta,
    pub attachment: &'b mut Attachment,
    /// Why the current rule answers 500.
    pub fault: Option<String>,
    /// Why one of the route's backends answers 500.
    pub unresolved: Option<ConditionDetail>,
}

impl Compiler<'_, '_> {
    /// An error becomes the current rule's fault.
    pub fn check<T>(&mut self, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|cause| self.fault.get_or_insert(cause)).ok()
    }
}
