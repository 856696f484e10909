//! Reads a command line as people, and scripts written for cloud-provider-kind, spell it.

use std::env;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use super::args::{Cli, Command};
use super::help::{self, HELP_ALL};

/// The commands that accept the top-level serving flags.
const WITH_SERVING_FLAGS: [&str; 6] = ["run", "start", "restart", "enable", "rules", "doctor"];

/// Reads the flags that a daemon would be started with.
pub fn parse_flags(words: &[String]) -> Result<Cli, clap::Error> {
    parse(["kindlb".to_owned()].iter().chain(words).map(Into::into))
}

pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Cli, clap::Error> {
    let mut command = ignoring_empty_variables(Cli::command());
    let mut words: Vec<OsString> =
        words.into_iter().map(|word| with_two_dashes(word, &command)).collect();
    match words.iter_mut().find(|word| *word == HELP_ALL) {
        Some(word) => *word = "--help".into(),
        None => command = help::abridge(command),
    }

    // Only `restart` has flags to turn off. For any other command those words are wrong usage.
    let turned_off: Vec<String> =
        words.iter().filter_map(|word| flag_turned_off(word, &command)).collect();
    if !turned_off.is_empty() && words.iter().any(|word| word == "restart") {
        let others = words.iter().filter(|word| flag_turned_off(word, &command).is_none());
        let cli = parse_words(command.clone(), others.cloned().collect())?;
        if matches!(cli.command, Some(Command::Restart(_))) {
            return Ok(Cli { turned_off, ..cli });
        }
    }
    parse_words(command, words)
}

/// Returns the name of the flag in `--no-FLAG`, in `--SWITCH=false`, or in `--FLAG=` with no value.
fn flag_turned_off(word: &OsString, command: &clap::Command) -> Option<String> {
    let word = word.to_str()?.strip_prefix("--")?;
    let flag = |name| command.get_arguments().find(|flag| flag.get_long() == Some(name));
    let found = match word.split_once('=') {
        None => flag(word.strip_prefix("no-")?),
        // An unset shell variable must not make one job's restart serve everybody's clusters.
        Some((name, "")) => flag(name).filter(|_| name != "cluster"),
        Some((name, value)) => {
            let is_false = ["false", "no", "off", "0"].contains(&&*value.to_ascii_lowercase());
            flag(name).filter(|flag| is_false && !flag.get_action().takes_values())
        }
    };
    Some(found?.get_long()?.to_owned())
}

fn parse_words(command: clap::Command, mut words: Vec<OsString>) -> Result<Cli, clap::Error> {
    let mut matches = command.clone().try_get_matches_from(&words)?;
    // `kindlb --pool X start` must mean `kindlb start --pool X`, not start without a pool.
    if let Some(name) = matches.subcommand_name().filter(|name| WITH_SERVING_FLAGS.contains(name)) {
        let is_command = |end: &usize| {
            words[*end] == name
                && command
                    .clone()
                    .try_get_matches_from(&words[..=*end])
                    .is_ok_and(|parsed| parsed.subcommand().is_some())
        };
        let position = (1..words.len()).find(is_command).unwrap_or(1);
        words[1..=position].rotate_right(1);
        matches = command.try_get_matches_from(&words)?;
    }
    let mut cli = Cli::from_arg_matches(&matches)?;
    cli.given = flags_from(&matches, &[ValueSource::CommandLine, ValueSource::EnvVariable]);
    cli.typed = flags_from(&matches, &[ValueSource::CommandLine]);
    // `stop` ignores top-level flags, but `kindlb $FLAGS stop` must release only that job's clusters.
    if let Some(Command::Stop { cluster }) = &mut cli.command
        && matches.value_source("cluster") == Some(ValueSource::CommandLine)
    {
        cluster.extend(cli.run.clusters());
    }
    Ok(cli)
}

fn flags_from(matches: &ArgMatches, sources: &[ValueSource]) -> Vec<String> {
    let matches = matches.subcommand().map_or(matches, |(_, own)| own);
    let has_source =
        |id: &&str| matches.value_source(id).is_some_and(|source| sources.contains(&source));
    matches.ids().map(clap::Id::as_str).filter(has_source).map(|id| id.replace('_', "-")).collect()
}

/// Go's flag package, which older releases of cloud-provider-kind use, takes `-name` for `--name`.
fn with_two_dashes(word: OsString, command: &clap::Command) -> OsString {
    let name = word.to_str().and_then(|word| word.strip_prefix('-')?.split('=').next());
    let is_long = |name: &str| {
        name == "help" || command.get_arguments().any(|flag| flag.get_long() == Some(name))
    };
    if name.is_some_and(is_long) { [OsString::from("-"), word].into_iter().collect() } else { word }
}

/// Compose files and CI templates pass a variable that is not set as an empty one.
fn ignoring_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |flag: &clap::Arg| {
        flag.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty())
    };
    command
        .mut_args(|flag| if is_empty(&flag) { flag.env(None) } else { flag })
        .mut_subcommands(ignoring_empty_variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Cli {
        parse(line.split(' ').map(OsString::from)).unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    #[test]
    fn cloud_provider_kinds_spellings_are_understood() {
        for (flags, mapping, verbosity) in [
            ("--enable-lb-port-mapping", true, 2),
            ("-enable-lb-port-mapping=true -v=5", true, 5),
            ("--enable-lb-port-mapping=false --v 3", false, 3),
            ("-v 4 -enable-log-dumping -logs-dir /logs", false, 4),
            ("--verbosity=0 --gateway-channel=disabled -enable-default-ingress=false", false, 0),
        ] {
            let cli = parsed(&format!("kindlb {flags}"));
            assert_eq!(
                (cli.run.options().unwrap().port_mapping, cli.log.verbosity),
                (mapping, verbosity),
                "{flags}"
            );
        }
    }

    #[test]
    fn stop_heeds_only_the_cluster_among_the_flags_in_front_of_it() {
        let command = parsed("kindlb --cluster a --mode pod stop").command;
        assert!(matches!(command, Some(Command::Stop { cluster }) if cluster == ["a"]));
        parsed("kindlb --cluster a --mode pod status");
    }

    #[test]
    fn only_restart_takes_flags_to_turn_off() {
        let cli = parsed(
            "kindlb --no-names restart --keep-on-exit=False --pool= --cluster= --enable-default-ingress=false",
        );
        assert_eq!(cli.turned_off, ["names", "keep-on-exit", "pool"]);
        for line in ["start --no-names", "start --cluster restart --no-names", "restart --no-such"]
        {
            assert!(
                parse(format!("kindlb {line}").split(' ').map(OsString::from)).is_err(),
                "{line}"
            );
        }
    }

    #[test]
    fn flags_count_on_either_side_of_the_command() {
        let Some(Command::Start(flags)) =
            parsed("kindlb --cluster start start --cluster b").command
        else {
            panic!("not start")
        };
        assert_eq!(flags.options().unwrap().clusters.named, ["start", "b"]);
    }
}
