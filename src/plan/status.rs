//! The writes that are due for one served object.

use crate::model::{Published, StatusUpdate, Update};

/// What is due for one object, given how carrying out its plan has gone.
#[derive(Default)]
pub struct StatusPlan {
    pub updates: Vec<Update>,
    /// The addresses that the object has and keeps. The log announces only these, and so never runs ahead.
    pub confirmed: Option<Published>,
}

impl StatusPlan {
    /// `is_served` is false if the update does not stand for an address that answers.
    pub(super) fn of(update: StatusUpdate, is_served: bool) -> Self {
        let StatusUpdate { from, to, .. } = &update;
        let is_written = from.ingress == to.ingress && from.portmaps == to.portmaps;
        let confirmed = (is_served && is_written).then(|| to.clone());
        Self { updates: Vec::from_iter(update.into_update()), confirmed }
    }
}
