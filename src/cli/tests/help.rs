//! `--help`.

use clap::CommandFactory;

use super::assert_fits;
use crate::cli::args::Cli;
use crate::cli::parse::parse;

const TWO_SCREENS: usize = 48;

fn help(line: &str) -> String {
    let words = ["kindlb"].into_iter().chain(line.split_whitespace());
    let text = parse(words.map(Into::into)).unwrap_err().to_string();
    // The snapshots have the example of Linux and macOS.
    text.replace("kindlb start    # as Administrator", "sudo kindlb start")
}

#[test]
fn each_commands_help_fits_two_screens() {
    let cli = Cli::command();
    for name in [""].into_iter().chain(cli.get_subcommands().map(|command| command.get_name())) {
        let text = help(&format!("{name} --help"));
        insta::assert_snapshot!(if name.is_empty() { "kindlb" } else { name }, text);
        assert_fits(&text);
        assert!(text.lines().count() <= TWO_SCREENS, "{text}");
        assert_eq!(help(&format!("help {name}")), text);
    }
}

#[test]
fn what_help_leaves_out_is_in_help_all() {
    for (command, word) in [
        ("", "list-images"),
        ("start", "--enable-lb-port-mapping"),
        ("start", "KINDLB_MODE"),
        ("status", "--verbosity"),
    ] {
        assert!(!help(&format!("{command} --help")).contains(word), "{word}");
        assert!(help(&format!("{command} --help-all")).contains(word), "{word}");
    }
}
