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

/// The engine operations that the lock needs.
pub trait LockProvider: Clone + Send + Sync + 'static {
    type Lock: Send + 'static;

    /// `lost` is told when the lock ends.
    fn acquire(&self, image: &str, lost: Wake) -> impl Future<Output = Result<Self::Lock>> + Send;
    fn is_held(lock: &Self::Lock) -> bool;
}

impl LockProvider for Engine {
    type Lock = Lock;

    async fn acquire(&self, image: &str, lost: Wake) -> Result<Lock> {
        Lock::acquire(self, image, lost).await
    }

    fn is_held(lock: &Lock) -> bool {
        lock.is_held()
    }
}

pub struct EngineLock<P: LockProvider> {
    provider: P,
    state: State<P::Lock>,
    wake: Wake,
    warning: WarnOnce,
}

enum State<L> {
    /// No node is running. A lock would keep the node image from being deleted, and a VM from sleeping.
    Idle,
    /// The first attempt. Nothing is served until it has ended.
    Taking(Job<Result<L>>),
    Held(L),
    /// The lock has ended or could not be taken. Serving goes on, so that a hung engine holds up nothing.
    Retaking(Job<Result<L>>),
    /// Another kindlb has it, so nothing on the engine is ours to remove.
    Lost,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Wait,
    Proceed,
}

impl<P: LockProvider> EngineLock<P> {
    /// `wake` is told whenever [`maintain`](Self::maintain) has something to do.
    pub fn new(provider: P, wake: Wake) -> Self {
        Self { provider, state: State::Idle, wake, warning: WarnOnce::default() }
    }

    /// `image` is that of any running node. It fails if another kindlb has the lock.
    pub fn maintain(&mut self, image: Option<&str>) -> Result<Progress> {
        let outcome = match &mut self.state {
            State::Taking(job) | State::Retaking(job) => job.take(),
            State::Idle | State::Held(_) | State::Lost => None,
        };
        match (outcome, &self.state, image) {
            (Some(Err(error)), ..) if error.is::<LockHeld>() => {
                self.state = State::Lost;
                return Err(error);
            }
            (_, _, None) => self.state = State::Idle,
            (Some(Ok(lock)), _, Some(image)) => {
                self.warning.clear();
                self.state =
                    if P::is_held(&lock) { State::Held(lock) } else { self.retaking(image) };
            }
            (Some(Err(error)), _, Some(image)) => {
                self.warning.raise(explain(&error));
                self.state = self.retaking(image);
            }
            (None, State::Idle, Some(image)) => self.state = State::Taking(self.attempts(image, 0)),
            (None, State::Held(lock), Some(image)) if !P::is_held(lock) => {
                self.state = self.retaking(image);
            }
            (
                None,
                State::Taking(_) | State::Held(_) | State::Retaking(_) | State::Lost,
                Some(_),
            ) => {}
        }
        Ok(match self.state {
            State::Taking(_) | State::Lost => Progress::Wait,
            State::Idle | State::Held(_) | State::Retaking(_) => Progress::Proceed,
        })
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.state, State::Lost)
    }

    fn retaking(&self, image: &str) -> State<P::Lock> {
        State::Retaking(self.attempts(image, RETRIES))
    }

    fn attempts(&self, image: &str, retries: usize) -> Job<Result<P::Lock>> {
        let (provider, image, wake) = (self.provider.clone(), image.to_owned(), self.wake.clone());
        Job::start(&self.wake, async move {
            let acquire = || provider.acquire(&image, wake.clone());
            let schedule = ConstantBuilder::new().with_delay(RETRY).with_max_times(retries);
            acquire.retry(schedule).when(|error| !error.is::<LockHeld>()).await
        })
    }
}

impl EngineLock<Engine> {
    pub async fn release(self) -> Result<()> {
        match self.state {
            State::Held(lock) if lock.is_held() => lock.release(&self.provider).await,
            _ => Lock::abandon(&self.provider).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::time::sleep;

    use super::*;
    use crate::task::Shared;

    #[derive(Clone, Copy, Default)]
    enum Behaviour {
        #[default]
        Grants,
        Fails,
        Hangs,
        HeldByAnother,
    }

    /// A lock is held for as long as the engine keeps its other half.
    #[derive(Clone, Default)]
    struct FakeEngine {
        behaviour: Shared<Behaviour>,
        granted: Shared<Option<Arc<()>>>,
        images: Shared<Vec<String>>,
    }

    impl LockProvider for FakeEngine {
        type Lock = Arc<()>;

        async fn acquire(&self, image: &str, _: Wake) -> Result<Arc<()>> {
            self.images.lock().push(image.to_owned());
            let behaviour = *self.behaviour.lock();
            match behaviour {
                Behaviour::Grants => Ok(self.granted.lock().insert(Arc::new(())).clone()),
                Behaviour::Fails => anyhow::bail!("no such image"),
                Behaviour::Hangs => std::future::pending().await,
                Behaviour::HeldByAnother => Err(Lock::held_by("pid 1")),
            }
        }

        fn is_held(lock: &Arc<()>) -> bool {
            Arc::strong_count(lock) > 1
        }
    }

    impl FakeEngine {
        fn is_locked(&self) -> bool {
            self.granted.lock().as_ref().is_some_and(Self::is_held)
        }

        fn restart(&self, then: Behaviour) {
            *self.granted.lock() = None;
            *self.behaviour.lock() = then;
        }
    }

    async fn after(
        lock: &mut EngineLock<FakeEngine>,
        seconds: f32,
        image: &str,
    ) -> Result<Progress> {
        sleep(Duration::from_secs_f32(seconds)).await;
        lock.maintain(Some(image))
    }

    async fn held() -> (FakeEngine, EngineLock<FakeEngine>) {
        let engine = FakeEngine::default();
        let mut lock = EngineLock::new(engine.clone(), Wake::default());
        assert_eq!(lock.maintain(Some("node")).unwrap(), Progress::Wait);
        assert_eq!(after(&mut lock, 0.1, "node").await.unwrap(), Progress::Proceed);
        (engine, lock)
    }

    #[tokio::test(start_paused = true)]
    async fn the_lock_goes_with_the_last_node_and_is_waited_for_again_with_the_next() {
        let (engine, mut lock) = held().await;
        assert!(engine.is_locked());
        assert_eq!(lock.maintain(None).unwrap(), Progress::Proceed);
        assert!(!engine.is_locked());
        assert_eq!(lock.maintain(Some("node")).unwrap(), Progress::Wait);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_engine_does_not_hold_up_a_daemon_that_has_had_the_lock() {
        let (engine, mut lock) = held().await;
        engine.restart(Behaviour::Hangs);
        for _ in 0..3 {
            assert_eq!(after(&mut lock, 60.0, "node").await.unwrap(), Progress::Proceed);
        }
        assert_eq!(engine.images.lock().len(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn another_holder_is_fatal_at_once() {
        let (engine, mut lock) = held().await;
        engine.restart(Behaviour::HeldByAnother);
        lock.maintain(Some("node")).unwrap();
        let error = after(&mut lock, 0.1, "node").await.unwrap_err();
        assert!(error.to_string().contains("pid 1") && lock.is_lost());
    }

    #[tokio::test(start_paused = true)]
    async fn retaking_goes_on_once_a_second_and_moves_to_a_current_image() {
        let (engine, mut lock) = held().await;
        engine.restart(Behaviour::Fails);
        lock.maintain(Some("old")).unwrap();
        after(&mut lock, 30.5, "new").await.unwrap();
        assert_eq!(engine.images.lock().iter().filter(|image| *image == "old").count(), 31);

        engine.restart(Behaviour::Grants);
        after(&mut lock, 0.1, "new").await.unwrap();
        assert!(engine.is_locked());
        assert_eq!(engine.images.lock().last().unwrap(), "new");
    }
}
