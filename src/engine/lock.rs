//! One kindlb per engine, whatever user or namespace each runs in.
//!
//! The lock is a container with a fixed name that reads its holder's attached input. When the
//! holder dies the input ends or, across an engine restart, falls silent; either way the container
//! ends, and the engine removes it.
//!
//! It runs only while a node does, so two kindlbs that cannot see each other both wait until then. `run`
//! and `cleanup` exit 1 after watching a running lock for 5 s, and `run` does so at once if the holder's
//! control socket answers in the same network namespace. A lock that was never started is removed by `run`
//! after 0.4 s, and by `cleanup` after 5 s.

use std::time::Duration;

use anyhow::{Context, Result};
use bollard::models::ContainerConfig;
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions,
};
use futures::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use super::helpers::body;
use super::{Engine, HelperRole, POLL, QUICK, SLOW, is_name_taken, is_not_found, status_of};
use crate::model::Failure;
use crate::os;
use crate::task::{Job, Wake, within};

const NAME: &str = "kindlb-lock";
const HOLDER_LABEL: &str = "kindlb.dev/holder";
/// The lock ends after so many seconds without a heartbeat.
const SILENCE: u64 = 3;
/// How long the lock of a holder that has just died may take to go, on a busy machine.
const GRACE: Duration = Duration::from_secs(SILENCE + 2);
/// How long a lock may stay unstarted. Its creator, if only slow, finds it gone and tries again.
const START_GRACE: Duration = Duration::from_millis(400);
const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Lock {
    holding: Job,
}

#[derive(Debug, thiserror::Error)]
#[error("another kindlb")]
pub struct LockHeld;

impl Lock {
    /// Any image with `bash` will do.
    pub async fn acquire(engine: &Engine, image: &str, lost: Wake) -> Result<Self> {
        // The spawned task finishes even if the caller is cancelled, because only a started lock removes itself.
        let (engine, image) = (engine.clone(), image.to_owned());
        tokio::spawn(async move { Self::create(&engine, &image, lost).await }).await?
    }

    async fn create(engine: &Engine, image: &str, lost: Wake) -> Result<Self> {
        let mut body = body(HelperRole::Lock, "none", image);
        body.cmd = Some(vec![format!("while read -r -t {SILENCE}; do :; done")]);
        body.open_stdin = Some(true);
        body.stdin_once = Some(true);
        body.attach_stdin = Some(true);
        // Docker leaks the endpoint of a container that ends while the engine starts, name and all.
        body.network_disabled = Some(true);
        body.host_config.get_or_insert_default().auto_remove = Some(true);
        body.labels.get_or_insert_default().insert(HOLDER_LABEL.to_owned(), os::describe_process());

        // Docker reserves a name well before its container can be inspected.
        let (deadline, mut start_grace) = (Instant::now() + SLOW, START_GRACE);
        loop {
            let options =
                CreateContainerOptions { name: Some(NAME.to_owned()), ..Default::default() };
            let created = within(SLOW, engine.docker.create_container(Some(options), body.clone()));
            let failure = match created.await {
                Ok(created) => match Self::hold(engine, created.id, lost.clone()).await {
                    // Another kindlb took it for a dead one's. On a slow engine, one must give way.
                    Err(error) if is_gone_or_busy(&error) => {
                        start_grace = (start_grace * 2).min(GRACE);
                        error
                    }
                    outcome => return outcome,
                },
                Err(error) if status_of(&error) == Some(409) || is_name_taken(&error) => {
                    Self::wait_until_free(engine, Some(start_grace)).await?;
                    Self::held_by("one that is just starting")
                }
                Err(error) => return Err(error.context("cannot create the container kindlb-lock")),
            };
            if Instant::now() > deadline {
                return Err(failure);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Fails if a live kindlb holds the lock, and changes nothing.
    pub async fn check_free(engine: &Engine) -> Result<()> {
        Self::wait_until_free(engine, None).await
    }

    /// Fails if a live kindlb holds the lock, and removes the lock of a dead one. This is for a
    /// kindlb that is about to take it.
    pub async fn make_way(engine: &Engine) -> Result<()> {
        Self::wait_until_free(engine, Some(START_GRACE)).await
    }

    /// Works as [`make_way`](Self::make_way) with a longer grace. The caller takes no lock, so a
    /// slow starter would go on without meeting another holder.
    pub async fn clear_away(engine: &Engine) -> Result<()> {
        Self::wait_until_free(engine, Some(GRACE)).await
    }

    /// The creator of a lock that is not running is either dead or slow. Such a lock is removed after
    /// `start_grace`, or left alone if there is none.
    async fn wait_until_free(engine: &Engine, start_grace: Option<Duration>) -> Result<()> {
        let (mut watched, mut since) = (None, Instant::now());
        loop {
            let found = match within(QUICK, engine.docker.inspect_container(NAME, None)).await {
                Err(error) if is_not_found(&error) => return Ok(()),
                found => found.context("cannot inspect the container kindlb-lock")?,
            };
            let is_running = found.state.and_then(|state| state.running) == Some(true);
            let (id, holder) = (found.id.unwrap_or_default(), holder_of(found.config));
            if holder == os::describe_process() {
                // This is our own lock, from before the connection to the engine broke.
                return engine.remove_container(&id).await;
            }
            let seen = Some((id.clone(), is_running));
            if watched != seen {
                (watched, since) = (seen, Instant::now());
            }
            match (is_running, start_grace) {
                (true, _) if since.elapsed() > GRACE => return Err(Self::held_by(&holder)),
                (false, None) => return Ok(()),
                (false, Some(grace)) if since.elapsed() > grace => {
                    // The removal is not forced, so the engine refuses if it has started after all.
                    let options = RemoveContainerOptions { v: true, ..Default::default() };
                    let removed =
                        within(SLOW, engine.docker.remove_container(&id, Some(options))).await;
                    let is_passing = removed.as_ref().err().is_none_or(is_gone_or_busy);
                    if since.elapsed() > grace + if is_passing { SLOW } else { QUICK } {
                        return removed.context("cannot remove the container kindlb-lock");
                    }
                }
                _ => {}
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub fn held_by(holder: &str) -> anyhow::Error {
        anyhow::Error::new(LockHeld).context(Failure::new(
            format!("another kindlb serves this engine: {holder}"),
            "one kindlb serves all clusters; use that one, or end it with `kindlb stop`",
        ))
    }

    async fn hold(engine: &Engine, id: String, lost: Wake) -> Result<Self> {
        let options = AttachContainerOptions {
            stdin: true,
            stdout: true,
            stream: true,
            ..Default::default()
        };
        let started = async {
            let attached =
                within(QUICK, engine.docker.attach_container(&id, Some(options))).await?;
            within(SLOW, engine.docker.start_container(&id, None)).await?;
            anyhow::Ok(attached)
        };
        let started = engine.set_up(&id, started).await;
        let mut attached = started.context("cannot start the container kindlb-lock")?;
        let holding = Job::start(&lost, async move {
            while within(QUICK, attached.input.write_all(b"\n")).await.is_ok()
                && tokio::time::timeout(HEARTBEAT, attached.output.next()).await.is_err()
            {
            }
        });
        Ok(Self { holding })
    }

    pub fn is_held(&self) -> bool {
        !self.holding.is_finished()
    }

    /// Removes the lock if it is this process's, also one that is still being taken.
    pub async fn release(engine: &Engine) -> Result<()> {
        let found = within(QUICK, engine.docker.inspect_container(NAME, None)).await?;
        match found.id.filter(|_| holder_of(found.config) == os::describe_process()) {
            Some(id) => engine.remove_container(&id).await,
            None => Ok(()),
        }
    }
}

fn is_gone_or_busy(error: &anyhow::Error) -> bool {
    matches!(status_of(error), Some(404 | 409))
}

fn holder_of(config: Option<ContainerConfig>) -> String {
    config.and_then(|config| config.labels?.remove(HOLDER_LABEL)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;
    use crate::engine::fake::FakeEngine;

    /// Returns an engine on which another process has made the lock.
    async fn with_foreign_lock(is_running: bool) -> FakeEngine {
        let fake = FakeEngine::default();
        let options = CreateContainerOptions { name: Some(NAME.to_owned()), ..Default::default() };
        let lock = body(HelperRole::Lock, "none", "node");
        fake.connect().docker.create_container(Some(options), lock).await.unwrap();
        fake.set_running(NAME, is_running);
        fake
    }

    #[tokio::test(start_paused = true)]
    async fn a_running_lock_is_never_removed_and_counts_as_held_once_a_dead_ones_would_have_ended()
    {
        for start_grace in [None, Some(START_GRACE)] {
            let fake = with_foreign_lock(true).await;
            let started = Instant::now();
            let error = Lock::wait_until_free(&fake.connect(), start_grace).await.unwrap_err();
            assert!(error.is::<LockHeld>() && fake.lock_holder().is_some());
            let silence = Duration::from_secs(SILENCE) + HEARTBEAT;
            assert!((silence..GRACE + 2 * POLL).contains(&started.elapsed()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_unstarted_lock_is_removed_only_after_its_grace_and_never_by_a_reader() {
        let fake = with_foreign_lock(false).await;
        let engine = fake.connect();
        Lock::check_free(&engine).await.unwrap();
        timeout(START_GRACE, Lock::make_way(&engine)).await.unwrap_err();
        assert!(fake.lock_holder().is_some());
        timeout(START_GRACE + 3 * POLL, Lock::make_way(&engine)).await.unwrap().unwrap();
        assert_eq!(fake.lock_holder(), None);
    }
}
