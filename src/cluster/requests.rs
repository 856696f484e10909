//! What all writes to an API server share.

use kube::api::PatchParams;

use crate::model::FIELD_MANAGER;

pub const IN_FLIGHT: usize = 16;

#[derive(PartialEq, Eq)]
pub enum Sent {
    Written,
    /// The object has changed or gone.
    Outdated,
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..Default::default() }
}

pub fn sent<T>(outcome: kube::Result<T>) -> kube::Result<Sent> {
    match outcome {
        Ok(_) => Ok(Sent::Written),
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(Sent::Outdated),
        Err(error) => Err(error),
    }
}

/// Returns the status of the API server's answer, if the error is one.
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    let Some(kube::Error::Api(status)) = error.downcast_ref() else { return None };
    Some(status.code)
}
