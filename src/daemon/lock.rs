//! Holds the engine's lock from as early as there is an image to run it from.

use std::time::Duration;

use anyhow::Result;
use backon::{ConstantBuilder, Retryable};

use crate::engine::{Engine, Lock, LockHeld};
use crate::error::{WarnOnce, explain};
use crate::task::{Job, Wake};

const RETRY: Duration = Duration::from_secs(1);
/// The image may have gone, so after this many retries a new round starts with a current one.
const RETRIES: usize = 30;

pub struct EngineLock {
    engine: Engine,
    state: State,
    wake: Wake,
    warning: WarnOnce,
}

enum State {
    /// No node is running. A lock would keep the node image from being deleted, and a VM from sleeping.
    Idle,
    /// The first attempt. Nothing is served until it has ended.
    Taking(Job<Result<Lock>>),
    Held(Lock),
    /// The lock has ended or could not be taken. Serving goes on, so that a hung engine holds up nothing.
    Retaking(Job<Result<Lock>>),
    /// Another kindlb has it, so nothing on the engine is ours to remove.
    Lost,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Wait,
    Proceed,
}

impl EngineLock {
    /// `wake` is told whenever [`maintain`](Self::maintain) has something to do.
    pub fn new(engine: Engine, wake: Wake) -> Self {
        Self { engine, state: State::Idle, wake, warning: WarnOnce::default() }
    }

    /// `image` is that of any running node. It fails if another kindlb has the lock.
    pub fn maintain(&mut self, image: Option<&str>) -> Result<Progress> {
        let outcome = match &mut self.state {
            State::Taking(job) | State::Retaking(job) => job.take(),
            State::Idle | State::Held(_) | State::Lost => None,
        };
        match (outcome, image) {
            (Some(Err(error)), _) if error.is::<LockHeld>() => {
                self.state = State::Lost;
                return Err(error);
            }
            (_, None) => self.state = State::Idle,
            (Some(Err(error)), Some(image)) => {
                self.warning.raise(explain(&error));
                self.state = State::Retaking(self.attempts(image, RETRIES));
            }
            (Some(Ok(lock)), _) => {
                self.warning.clear();
                self.state = State::Held(lock);
            }
            (None, _) => {}
        }
        match (&self.state, image) {
            (State::Idle, Some(image)) => self.state = State::Taking(self.attempts(image, 0)),
            (State::Held(lock), Some(image)) if !lock.is_held() => {
                self.state = State::Retaking(self.attempts(image, RETRIES));
            }
            _ => {}
        }
        Ok(match self.state {
            State::Taking(_) | State::Lost => Progress::Wait,
            State::Idle | State::Held(_) | State::Retaking(_) => Progress::Proceed,
        })
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.state, State::Lost)
    }

    /// Returns once the next kindlb can start without waiting.
    pub async fn release(self) -> Result<()> {
        Lock::release(&self.engine).await
    }

    fn attempts(&self, image: &str, retries: usize) -> Job<Result<Lock>> {
        let (engine, image, wake) = (self.engine.clone(), image.to_owned(), self.wake.clone());
        Job::start(&self.wake, async move {
            let acquire = || Lock::acquire(&engine, &image, wake.clone());
            let schedule = ConstantBuilder::new().with_delay(RETRY).with_max_times(retries);
            acquire.retry(schedule).when(|error| !error.is::<LockHeld>()).await
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::engine::fake::FakeEngine;

    async fn after(lock: &mut EngineLock, seconds: f32, image: &str) -> Result<Progress> {
        sleep(Duration::from_secs_f32(seconds)).await;
        lock.maintain(Some(image))
    }

    async fn held() -> (FakeEngine, EngineLock) {
        let engine = FakeEngine::default();
        let mut lock = EngineLock::new(engine.connect(), Wake::default());
        assert_eq!(lock.maintain(Some("node")).unwrap(), Progress::Wait);
        assert_eq!(after(&mut lock, 0.1, "node").await.unwrap(), Progress::Proceed);
        (engine, lock)
    }

    #[tokio::test(start_paused = true)]
    async fn the_lock_goes_with_the_last_node_and_is_waited_for_again_with_the_next() {
        let (engine, mut lock) = held().await;
        assert_eq!(engine.lock_holder(), Some(1));
        assert_eq!(lock.maintain(None).unwrap(), Progress::Proceed);
        sleep(Duration::from_millis(100)).await;
        assert_eq!(engine.lock_holder(), None);
        assert_eq!(lock.maintain(Some("node")).unwrap(), Progress::Wait);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_engine_does_not_hold_up_a_daemon_that_has_had_the_lock() {
        let (engine, mut lock) = held().await;
        engine.delay_starts(Duration::from_secs(3600));
        engine.remove("kindlb-lock");
        for _ in 0..3 {
            assert_eq!(after(&mut lock, 20.0, "node").await.unwrap(), Progress::Proceed);
        }
        assert_eq!(engine.images_asked_for().len(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn another_holder_is_fatal_at_the_first_attempt() {
        let (engine, mut lock) = held().await;
        engine.remove("kindlb-lock");
        let _rival = Lock::acquire(&engine.connect(), "rival", Wake::default()).await.unwrap();
        after(&mut lock, 0.1, "node").await.unwrap();
        let error = after(&mut lock, 5.5, "node").await.unwrap_err();
        assert!(error.to_string().contains("client 2") && lock.is_lost());
        assert_eq!(engine.images_asked_for(), ["node", "rival", "node"]);
    }

    #[tokio::test(start_paused = true)]
    async fn retaking_goes_on_once_a_second_and_moves_to_a_current_image() {
        let (engine, mut lock) = held().await;
        engine.remove_image("old");
        engine.remove("kindlb-lock");
        after(&mut lock, 0.1, "old").await.unwrap();
        after(&mut lock, 30.5, "new").await.unwrap();
        assert_eq!(engine.images_asked_for().iter().filter(|image| *image == "old").count(), 31);

        after(&mut lock, 0.1, "new").await.unwrap();
        assert_eq!(engine.lock_holder(), Some(1));
        assert_eq!(engine.images_asked_for().last().unwrap(), "new");
    }
}
