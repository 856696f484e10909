//! The daemon's process. It serves one engine at a time and, if it is enabled, waits for one.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::cleanup::clear_machine;
use super::controls::{self, Answering, Server};
use super::lifecycle::Daemon;
use super::machine::Machine;
use super::{authority, local, metrics};
use crate::authority::Authority;
use crate::control::{ENGINE_RETRY, Ending, Identity, Launch, Standby, Starting};
use crate::engine::{self, Engine};
use crate::error::{WarnOnce, explain, failure, to_failure};
use crate::os::StopSignals;
use crate::plan::Options;
use crate::task::Backoff;

/// An enabled daemon that has an engine, and still cannot serve, tries again at least this often.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Runs the daemon until a signal or `kindlb stop` ends it.
pub async fn run(options: Options, mut launch: Launch) -> Result<()> {
    let starting = Starting::announce();
    let signals = StopSignals::listen().context("cannot listen for signals")?;
    let authority = authority::open(&options);
    launch.authority = authority.as_ref().map(|authority| authority.root.pem.clone());
    let mut process = Process {
        options,
        launch,
        authority,
        starting,
        stops: Stops { signals, control: None },
        shunned: Vec::new(),
    };
    let outcome = process.run().await;
    if let Some(server) = process.stops.control {
        server.close(&outcome).await;
    }
    match outcome {
        // A service manager would answer a failure with a new start, and so undo the stop.
        Err(error) if process.launch.autostart.is_some() => tracing::error!("{}", explain(&error)),
        outcome => outcome?,
    }
    Ok(())
}

struct Process {
    options: Options,
    launch: Launch,
    authority: Option<Arc<Authority>>,
    /// Held until the control socket is open.
    starting: Option<Starting>,
    stops: Stops,
    /// The addresses of the engines to which a move has failed.
    shunned: Vec<String>,
}

/// The ways in which the process is asked to end.
struct Stops {
    signals: StopSignals,
    control: Option<Server>,
}

/// Why an engine is no longer served.
enum End {
    /// Holds how the stop went.
    Asked(Result<()>),
    /// A stop has come before anything was served.
    Interrupted(Ending),
    Moved {
        from: Box<Engine>,
        to: Box<Engine>,
    },
    NoEngine(anyhow::Error),
    Failed(anyhow::Error),
}

impl Stops {
    async fn next(&mut self) -> Ending {
        let requested = async {
            match &mut self.control {
                Some(server) => server.stops.recv().await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = self.signals.wait() => Ending::Stop,
            Some(ending) = requested => ending,
        }
    }
}

impl Process {
    async fn run(&mut self) -> Result<()> {
        let (mut warning, mut lacks_engine) = (WarnOnce::default(), false);
        let mut retries = Backoff::new(2 * ENGINE_RETRY, LONGEST_RETRY);
        let ending = loop {
            let end = self.serve_and_follow_clusters().await;
            let was_missing = std::mem::replace(&mut lacks_engine, matches!(end, End::NoEngine(_)));
            let error = match end {
                End::Asked(outcome) => return outcome,
                End::Interrupted(ending) => break Some(ending).filter(|_| was_missing),
                End::NoEngine(error) | End::Failed(error) => error,
                End::Moved { .. } => unreachable!("moves are followed"),
            };
            if self.launch.autostart.is_none() {
                return Err(error);
            }
            warning.raise(format!("waiting, because {}", explain(&error)));
            self.stand_by(Standby { cause: to_failure(&error), lacks_engine })?;
            tokio::select! {
                () = sleep(if lacks_engine { ENGINE_RETRY } else { retries.fail() }) => {}
                ending = self.stops.next() => break Some(ending).filter(|_| lacks_engine),
            }
        };
        // A predecessor may have left names and aliases, for an engine that has not come back.
        if ending == Some(Ending::Stop)
            && !self.options.keep_on_exit
            && Machine::check_unclaimed().is_ok()
        {
            clear_machine().await?;
        }
        Ok(())
    }

    /// Goes back to the last engine if the next cannot be served, as when another kindlb has it.
    async fn serve_and_follow_clusters(&mut self) -> End {
        let (mut next, mut last_move) = (None, None);
        loop {
            match (self.serve(next.take()).await, last_move.take()) {
                (End::Moved { from, to }, _) => {
                    last_move = Some((from, to.info.address.clone()));
                    next = Some(*to);
                }
                (End::Failed(error), Some((from, address))) => {
                    tracing::warn!("leaving the engine at {address} alone: {}", explain(&error));
                    self.shunned.push(address);
                    next = Some(*from);
                }
                (end, _) => return end,
            }
        }
    }

    /// Serves this engine, or else the one that it finds.
    async fn serve(&mut self, given: Option<Engine>) -> End {
        let mut lacks_engine = false;
        let engine = async {
            match given {
                Some(engine) => Ok(engine),
                None => local::engine().await.inspect_err(|_| lacks_engine = true),
            }
        };
        let opening = async {
            let (options, launch) = (self.options.clone(), self.launch.clone());
            let daemon = Daemon::open(options, launch, self.authority.clone(), engine).await?;
            let metrics = match self.options.metrics_address {
                Some(address) => Some(metrics::serve(address, daemon.controls.clone()).await?),
                None => None,
            };
            anyhow::Ok((daemon, metrics))
        };
        let opened = tokio::select! {
            opened = opening => opened,
            ending = self.stops.next() => return End::Interrupted(ending),
        };
        let (mut daemon, _metrics) = match opened {
            Ok(opened) => opened,
            Err(error) if lacks_engine => return End::NoEngine(error),
            Err(error) => return End::Failed(error),
        };
        self.answer_as(Answering::Daemon(daemon.controls.clone()));

        let from = daemon.controls.environment.engine.clone();
        let other_engine = daemon.other_engine_in_use(self.shunned.clone());
        let (asked, end) = tokio::select! {
            error = daemon.serve() => (None, End::Failed(error)),
            ending = self.stops.next() => (Some(ending), End::Asked(Ok(()))),
            other = other_engine, if self.launch.finds_engine == Some(true) => {
                tracing::info!("moving to the engine at {}, which has a cluster", other.info.address);
                (Some(Ending::Stop), End::Moved { from: from.into(), to: other.into() })
            }
        };
        self.options.clusters = daemon.controls.clusters.filter();
        let stopped = tokio::select! {
            stopped = daemon.stop(asked) => stopped,
            () = self.stops.signals.wait() => {
                let help = "run `kindlb cleanup` to remove what is left";
                return End::Asked(Err(failure("interrupted while stopping", help)));
            }
        };
        if let End::Asked(_) = end { End::Asked(stopped) } else { end }
    }

    fn stand_by(&mut self, standby: Standby) -> Result<()> {
        let engine = engine::chosen().ok().flatten().unwrap_or_default();
        let identity = Identity::of_this_process(engine, &self.launch, &self.options)?;
        self.answer_as(Answering::Standby(Box::new(Identity {
            standby: Some(standby),
            ..identity
        })));
        Ok(())
    }

    fn answer_as(&mut self, answering: Answering) {
        if let Some(server) = &self.stops.control {
            *server.answering.lock() = answering;
            return;
        }
        // Serving does not depend on the control socket, and some containers have nowhere to put one.
        match controls::serve(answering) {
            Ok(server) => self.stops.control = Some(server),
            Err(error) => tracing::warn!(
                "`kindlb status` and `kindlb stop` will not work: {}",
                explain(&error)
            ),
        }
        self.starting = None;
    }
}
