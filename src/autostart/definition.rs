//! What a service manager is to run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::error::failure;

/// The hidden command that a definition runs. Definitions outlive upgrades, so this is a stored format.
pub const COMMAND: &str = "autostart";
/// Every definition has these words, which tell it from one that was written by hand. They are stored too.
pub const MARK: &str = "Written by `kindlb enable`";

pub type Variables = BTreeMap<String, String>;

/// A copy of what a definition holds, from which a stopped kindlb is started again. This is a stored format.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    pub flags: Vec<String>,
    pub variables: Variables,
}

pub struct Definition {
    pub program: String,
    pub arguments: Vec<String>,
    pub variables: Variables,
}

impl Definition {
    pub fn new(program: PathBuf, Settings { flags, variables }: Settings) -> Result<Self> {
        let program = program.to_str().context("the program's path is not UTF-8")?.to_owned();
        let texts = Vec::from_iter(flags.iter().chain(variables.values()).chain([&program]));
        if let Some(text) = texts.iter().find(|text| text.contains(char::is_control)) {
            let what = format!("{text:?} has a control character, which a service cannot be given");
            return Err(failure(what, "leave it out"));
        }
        Ok(Self { program, arguments: [vec![COMMAND.to_owned()], flags].concat(), variables })
    }

    /// Has every character that one of the three formats gives a meaning to.
    #[cfg(test)]
    pub fn awkward() -> Self {
        let flags = vec!["--names".to_owned(), r#"--logs-dir=/a b/"%h" $HOME <&>\"#.to_owned()];
        let variables = [("DOCKER_HOST".to_owned(), "unix:///a b/%t$x&.sock".to_owned())];
        Self::new("/opt/my apps/kindlb".into(), Settings { flags, variables: variables.into() })
            .unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_cannot_add_a_line_to_a_definition() {
        let flags = vec!["--class=a\nExecStartPre=/bin/true".to_owned()];
        let refused =
            Definition::new("/kindlb".into(), Settings { flags, variables: Variables::new() })
                .err()
                .unwrap();
        assert!(refused.to_string().contains("control character"));
    }
}
