//! Parses the command line, runs the command and turns its outcome into an exit status.

mod args;
mod authority;
mod background;
mod doctor;
mod entries;
mod fault;
mod flags;
mod help;
mod link;
mod log_sinks;
mod logging;
mod logs;
mod output;
mod parse;
mod poller;
mod render;
mod running;
mod scope;
mod selection;
mod status;
mod tap;
#[cfg(test)]
mod tests;
mod top;
mod url;
mod wait;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap::error::ErrorKind;

use self::args::{Cli, Command, Format, RunFlags};
use self::background::NotStarted;
use self::flags::Flags;
use self::logs::LOG_VARIABLE;
use self::output::{CYAN, RED, Screen, has_colour, paint, print, until_closed};
use crate::control::Launch;
use crate::daemon::{self, Purpose, Survey};
use crate::engine;
use crate::error::{describe, explain, remedy};
use crate::os;
use crate::plan::Options;

pub fn main() -> ExitCode {
    let mut cli = parse::parse(env::args_os()).unwrap_or_else(|error| error.exit());
    let command = cli.command.take().unwrap_or_else(|| Command::Run(cli.run.clone()));
    let log = match command {
        Command::Autostart(_) => logs::path().ok(),
        _ => env::var_os(LOG_VARIABLE).map(PathBuf::from),
    };
    let outcome = logging::init(&cli.log, log.clone()).and_then(|()| {
        let runtime = tokio::runtime::Runtime::new().context("cannot start")?;
        let outcome = runtime.block_on(execute(command, &cli, log));
        // Wine loses the exit status of a process whose threads end as it exits. A name look-up may hang.
        runtime.shutdown_timeout(Duration::from_millis(100));
        outcome
    });
    outcome.inspect_err(|error| show(error, cli.log.log_format)).unwrap_or(ExitCode::FAILURE)
}

fn show(error: &anyhow::Error, format: Format) {
    if let Some(not_started) = error.downcast_ref::<NotStarted>() {
        not_started.show_log();
    } else if format == Format::Json && tracing::dispatcher::has_been_set() {
        tracing::error!("{}", explain(error));
    } else if let Some(timed_out) = error.downcast_ref::<wait::TimedOut>() {
        log_sinks::STANDARD_ERROR.write(timed_out.render(Screen::of(&io::stderr())));
    } else {
        let colour = has_colour(&io::stderr());
        let mut text = format!("{} {}\n", paint("error:", RED, colour), describe(error));
        if let Some(help) = remedy(error) {
            text += &format!("{} {help}\n", paint("help:", CYAN, colour));
        }
        log_sinks::STANDARD_ERROR.write(text);
    }
}

/// `log` is the file of a daemon in the background.
async fn execute(command: Command, cli: &Cli, log: Option<PathBuf>) -> Result<ExitCode> {
    let given = |options| Flags::new(&options, cli.log.values()).only(&cli.given);
    match command {
        Command::Start(flags) if log.is_none() => {
            print(background::start(&given(options(&flags))).await?)?
        }
        Command::Run(flags) | Command::Start(flags) => {
            let launch = Launch {
                log: log.inspect(|_| os::leave_terminal()),
                managed_restart: os::managed_restart().map(str::to_owned),
                ..launch(cli)
            };
            daemon::run(options(&flags), launch).await?
        }
        Command::Autostart(flags) => {
            let autostart = Some(background::engine_variables());
            daemon::run(options(&flags), Launch { log, autostart, ..launch(cli) }).await?
        }
        Command::Enable(flags) => print(background::enable(&given(options(&flags))).await?)?,
        Command::Disable => print(background::disable().await?)?,
        Command::Stop { cluster } => print(background::stop(&cluster).await?)?,
        Command::Restart(flags) => {
            let given = given(flags.unchecked_options());
            print(background::restart(&given, &cli.typed, &cli.turned_off).await?)?
        }
        Command::Status(flags) if flags.watch => until_closed(status::watch(&flags)).await?,
        Command::Status(flags) => print(status::once(&flags).await?)?,
        Command::Url(flags) => print(url::wait(&flags).await?)?,
        Command::Wait(flags) => print(wait::wait(&flags).await?)?,
        Command::Top(flags) => until_closed(top::run(&flags)).await?,
        Command::Tap(flags) => until_closed(tap::run(&flags)).await?,
        Command::Fault(flags) => print(fault::run(&flags, or_usage_error(flags.fault())).await?)?,
        Command::Logs { follow } => until_closed(logs::show(follow)).await?,
        Command::Doctor(flags) => return doctor::run(options(&flags.serving), flags).await,
        Command::Rules(flags) => {
            print(Survey::take(options(&flags), Purpose::Rules).await?.rules().await?)?
        }
        Command::Connect { kubeconfig, context, names } => {
            daemon::connect::run(kubeconfig, context, or_usage_error(names.settings())).await?
        }
        Command::Trust => authority::trust().await?,
        Command::Untrust => authority::untrust()?,
        Command::Ca { domain } => print(authority::root(&domain).await?.pem)?,
        Command::Cleanup => daemon::cleanup::run().await?,
        Command::Version => print(format!("kindlb {}\n", env!("CARGO_PKG_VERSION")))?,
        Command::ListImages => {}
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "kindlb", &mut script);
            print(script)?
        }
        Command::Manual => {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command()).render(&mut page)?;
            print(page)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn launch(cli: &Cli) -> Launch {
    Launch {
        logging: cli.log.values(),
        is_elevated: os::is_elevated(),
        finds_engine: Some(matches!(engine::chosen(), Ok(None))),
        ..Launch::default()
    }
}

fn options(flags: &RunFlags) -> Options {
    or_usage_error(flags.options())
}

/// Exits as clap does for wrong usage.
fn or_usage_error<T>(read: Result<T, String>) -> T {
    read.unwrap_or_else(|problem| Cli::command().error(ErrorKind::ArgumentConflict, problem).exit())
}
