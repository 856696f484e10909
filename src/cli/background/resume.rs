//! Starts a kindlb again that is enabled, and has been stopped.

use anyhow::Result;

use super::launch::{Runner, launch};
use crate::autostart::{self, Settings};
use crate::cli::flags::Flags;
use crate::cli::parse::parse_flags;
use crate::control::Starting;
use crate::error::{explain, failure};
use crate::os;

/// `edit` changes the saved flags. Returns `None` if kindlb is not enabled, or this user cannot start it.
pub async fn resume(
    starting: &mut Option<Starting>,
    edit: impl FnOnce(Flags) -> Flags,
) -> Result<Option<String>> {
    let Some(saved) = autostart::saved().filter(|_| os::is_elevated()) else { return Ok(None) };
    let flags = edit(read(&saved.flags)?);
    read(&flags.words())?;
    let runner = Runner::ServiceManager(saved.variables.clone());
    let launched = launch(&flags, &runner, starting, None).await;
    Ok(Some(launched.inspect_err(|_| put_back(Some(saved)))?.describe()))
}

fn read(words: &[String]) -> Result<Flags> {
    let cli = parse_flags(words)?;
    let help = "to set every flag anew, run `kindlb enable` with them";
    let options = cli.run.options().map_err(|problem| failure(problem, help))?;
    Ok(Flags::new(&options, cli.log.values()).only(&cli.typed).with_defaults())
}

/// Flags that do not work now must not come back with the next boot.
pub fn put_back(earlier: Option<Settings>) {
    if let Err(error) = earlier.map_or_else(autostart::disable, |own| autostart::register(&own)) {
        tracing::error!("{}", explain(&error));
    }
}
