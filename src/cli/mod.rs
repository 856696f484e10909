//! Parses the command line, runs the command and turns its outcome into an exit status.

mod args;
mod background;
mod log_sinks;
mod logging;
mod parse;
#[cfg(test)]
mod reference;
mod render;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap::error::ErrorKind;

use self::args::{Cli, Command, LogFormat, Output, RunFlags};
use self::logging::{has_colour, paint};
use crate::control::Peer;
use crate::daemon::{self, Survey};
use crate::engine::Engine;
use crate::error::{describe, explain, failure, remedy};
use crate::model::System;
use crate::plan::Options;
use crate::{doctor, os};

pub fn main() -> ExitCode {
    let cli = parse::parse(env::args_os()).unwrap_or_else(|error| error.exit());
    let command = cli.command.unwrap_or(Command::Run(cli.run));
    let outcome = logging::init(&cli.log).and_then(|()| {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .build()
            .context("cannot start")?;
        let outcome = runtime.block_on(execute(command));
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        if cli.log.log_format == LogFormat::Json && tracing::dispatcher::has_been_set() {
            tracing::error!("{}", explain(&error));
            return ExitCode::FAILURE;
        }
        let colour = has_colour(&io::stderr());
        let help = remedy(&error)
            .map_or(String::new(), |help| format!("{} {help}\n", paint("help:", 36, colour)));
        let text = format!("{} {}\n{help}", paint("error:", 31, colour), describe(&error));
        log_sinks::standard_error().write_all(text.as_bytes()).ok();
        ExitCode::FAILURE
    })
}

async fn execute(command: Command) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Start(flags) if env::var_os(background::LOG_VARIABLE).is_none() => {
            options(&flags);
            background::start().await
        }
        Command::Run(flags) | Command::Start(flags) => {
            let log = env::var_os(background::LOG_VARIABLE)
                .map(Into::into)
                .inspect(|_| os::leave_terminal());
            daemon::run(options(&flags), log).await.map(done)
        }
        Command::Stop => background::stop().await,
        Command::Status { output } => {
            let Some(daemon) = Peer::current().await? else {
                let not_running = || {
                    failure(
                        "kindlb is not running",
                        format!("start it with {}", System::THIS.privileged("kindlb start")),
                    )
                };
                let engine = Engine::discover().await.ok();
                return Err(background::out_of_reach(engine.as_ref())
                    .await
                    .unwrap_or_else(not_running));
            };
            let report = daemon.report().await?;
            print(&output.format(&report, || render::status(&report))?)
        }
        Command::Doctor { subject, output, flags } => {
            let diagnosis = doctor::examine(options(&flags), subject).await;
            print(&output.format(&diagnosis, || {
                render::diagnosis(&diagnosis, has_colour(&io::stdout()))
            })?)?;
            Ok(if diagnosis.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
        Command::Rules(flags) => {
            let (options, engine) = (options(&flags), Engine::discover().await?);
            let running = Peer::find(Some(&engine.info.address)).await?;
            let options = daemon::options_in_force(options, running.as_ref());
            let report = match running {
                Some(daemon) => daemon.report().await.ok(),
                None => None,
            };
            print(&Survey::take(engine, &options).await?.rules(report.as_ref()).await?)
        }
        Command::Connect { kubeconfig, context, names } => {
            daemon::connect::run(kubeconfig, context, usable(names.settings())).await.map(done)
        }
        Command::Cleanup => daemon::cleanup::run().await.map(done),
        Command::Version => print(&format!("kindlb {}\n", env!("CARGO_PKG_VERSION"))),
        Command::ListImages => print(""),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "kindlb", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Manual => {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command()).render(&mut page)?;
            print(&String::from_utf8_lossy(&page))
        }
    }
}

fn options(flags: &RunFlags) -> Options {
    usable(flags.options())
}

/// Exits as clap does for wrong usage.
fn usable<T>(read: Result<T, String>) -> T {
    read.unwrap_or_else(|fault| Cli::command().error(ErrorKind::ArgumentConflict, fault).exit())
}

impl Output {
    fn format(
        self,
        value: &impl serde::Serialize,
        as_text: impl FnOnce() -> String,
    ) -> Result<String> {
        Ok(if self == Self::Json { serde_json::to_string_pretty(value)? + "\n" } else { as_text() })
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(result: &str) -> Result<ExitCode> {
    match io::stdout().write_all(result.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the result")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
