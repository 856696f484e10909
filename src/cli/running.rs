//! Finds the running kindlb for a command, or the reason why there is none to talk to.

use anyhow::Result;

use crate::control::Peer;
use crate::engine::{Engine, Lock, LockHeld};
use crate::error::failure;
use crate::model::{Failure, System};
use crate::os;

/// Returns the running kindlb, or says why there is none to ask.
pub async fn find() -> Result<Peer> {
    if let Some(peer) = Peer::current().await? {
        return Ok(peer);
    }
    check_no_unreachable_daemon().await?;
    let help = format!("start it with {}", System::THIS.privileged("kindlb start"));
    Err(failure("kindlb is not running", help))
}

/// Returns the engine, if there is one.
pub async fn check_no_unreachable_daemon() -> Result<Option<Engine>> {
    let engine = Engine::discover().await.ok();
    unreachable_daemon(engine.as_ref()).await.map_or(Ok(engine), Err)
}

/// Returns an error if a daemon serves the engine but this user cannot reach its control socket.
pub async fn unreachable_daemon(engine: Option<&Engine>) -> Option<anyhow::Error> {
    let help = System::THIS.reach_daemon(os::is_elevated());
    if let Some(engine) = engine {
        match Lock::check_free(engine).await {
            Err(error) if error.is::<LockHeld>() => {
                return Some(failure(error.downcast_ref::<Failure>()?, help));
            }
            // A Unix socket's file may outlive its daemon, but a Windows pipe does not.
            Ok(()) if System::THIS != System::Windows => return None,
            Ok(()) | Err(_) => {}
        }
    }
    Peer::any_closed_to_us().await.then(|| failure("another user's kindlb is running", help))
}
