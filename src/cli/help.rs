//! What `--help` shows. `--help-all`, the man page and the completions have everything.

use clap::{Arg, Args, Command};

use super::args::{LogFlags, RunFlags};

pub const HELP_ALL: &str = "--help-all";

/// These exist so that scripts for cloud-provider-kind keep working.
const COMPATIBILITY_FLAGS: [&str; 3] = ["enable_lb_port_mapping", "enable_log_dumping", "logs_dir"];
/// Few people need it, and an error names it when they do.
const RARE_FLAG: &str = "forwarder_image";
const COMPATIBILITY_COMMAND: &str = "list-images";

const TOP_FOOTER: &str =
    "`kindlb COMMAND --help` shows a command's flags, and `--help-all` every detail.";
const SERVING_FOOTER: &str =
    "Each flag is also a variable, such as KINDLB_POOL. `--help-all` has the details.";
const RESTART_FOOTER: &str =
    "--no-FLAG turns a flag off, as in `--no-names`. `--help-all` has the details.";

/// Shortens the help of every command. It changes nothing about parsing.
pub fn abridge(cli: Command) -> Command {
    let serving = RunFlags::augment_args(Command::new("serving"));
    let logging = LogFlags::augment_args(Command::new("logging"));
    let is_in = |group: &Command, flag: &Arg| group.get_arguments().any(|own| own == flag);
    let log_flags: Vec<Arg> =
        cli.get_arguments().filter(|flag| is_in(&logging, flag)).cloned().collect();

    let abridge_command = |command: Command| {
        let name = command.get_name().to_owned();
        let is_unused = |flag: &Arg| {
            let id = flag.get_id().as_str();
            match name.as_str() {
                "run" | "start" | "restart" | "enable" | "connect" => {
                    COMPATIBILITY_FLAGS.contains(&id) || id == RARE_FLAG
                }
                "rules" if ["pool", "mode", "class"].contains(&id) => false,
                // These take the flags of the running kindlb.
                "rules" | "doctor" if is_in(&serving, flag) => id != "cluster",
                _ => is_in(&logging, flag),
            }
        };
        // A command's own copy of a global flag takes the place of the one that it would inherit.
        let command = command.args(log_flags.clone()).mut_args(|flag| {
            let is_hidden = flag.is_hide_set() || is_unused(&flag);
            shorten(flag).hide(is_hidden)
        });
        match name.as_str() {
            "run" | "start" | "enable" => command.after_help(SERVING_FOOTER),
            "restart" => command.after_help(RESTART_FOOTER),
            COMPATIBILITY_COMMAND => command.hide(true),
            _ => command,
        }
    };
    cli.mut_subcommands(abridge_command).mut_args(|flag| flag.hide(true)).after_help(TOP_FOOTER)
}

fn shorten(flag: Arg) -> Arg {
    // The name of the value lists the choices of such a flag.
    let names = flag.get_value_names().unwrap_or_default();
    let lists_choices = names.iter().any(|name| name.contains('|') || name == "BOOL");
    let flag = flag.long_help(None).help_heading(None).hide_env(true);
    if lists_choices { flag.hide_possible_values(true) } else { flag }
}
