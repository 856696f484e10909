//! Keeps the reference pages in step with the code.

use clap::CommandFactory;

use crate::cli::args::Cli;
use crate::model::{ASSIGNED_IPS, CONDITION, PORTMAPS};
use crate::plan::CLASS;
use crate::plan::service::annotations;

const REFERENCE: &str = include_str!("../../../docs/reference.md");

fn flag_row(flag: &clap::Arg) -> Option<String> {
    let choices: Vec<_> =
        flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    let value = match flag.get_value_names() {
        _ if !flag.get_action().takes_values() => String::new(),
        _ if flag.is_require_equals_set() => "[=BOOL]".to_owned(),
        _ if !choices.is_empty() => format!(" {}", choices.join("|")),
        names => format!(" {}", names?[0]),
    };
    let default = flag
        .get_default_values()
        .first()
        .map_or(String::new(), |value| format!("`{}`", value.display()));
    let cells = [
        format!("`--{}{value}`", flag.get_long()?),
        format!("`{}`", flag.get_env()?.display()),
        default,
        flag.get_long_help().or(flag.get_help())?.to_string().replace("\n\n", ". "),
    ];
    Some(format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | ")))
}

#[test]
fn the_reference_has_exactly_the_commands_and_flags_of_the_code() {
    let cli = Cli::command();
    let commands = cli.get_subcommands().map(|command| {
        format!("| `{}` | {} |\n", command.get_name(), command.get_about().unwrap())
    });
    for table in [commands.collect::<String>(), cli.get_arguments().filter_map(flag_row).collect()]
    {
        assert!(
            REFERENCE.contains(&format!("---|\n{table}\n")),
            "docs/reference.md must hold this table:\n{table}"
        );
    }
}

#[test]
fn the_services_page_has_exactly_the_annotations_of_the_code() {
    use annotations::{HOST_PORTS, IPS, MODE, PROXY_PROTOCOL};
    let page = include_str!("../../../docs/services.md");
    let names = page.match_indices("kindlb.dev/").map(|(start, prefix)| {
        let rest = page[start + prefix.len()..]
            .split(|c: char| !c.is_alphabetic() && c != '-')
            .next()
            .unwrap();
        format!("{prefix}{rest}")
    });
    let named: std::collections::BTreeSet<String> =
        names.filter(|name| !name.ends_with('/')).collect();
    let real = [ASSIGNED_IPS, HOST_PORTS, IPS, MODE, PORTMAPS, PROXY_PROTOCOL, CLASS, CONDITION];
    assert_eq!(named, real.map(str::to_owned).into());
}
