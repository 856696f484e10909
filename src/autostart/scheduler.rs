//! A task of Windows's Task Scheduler.
//!
//! A service would run as another user, and Docker Desktop runs only while its user is signed in. The
//! task has that user's own variables, and cannot be given others.

use std::env;

use html_escape::encode_text;

use super::definition::{Definition, MARK};
use crate::model::text::join;

pub const REGISTER: &[&str] = &["schtasks /Create /F /TN kindlb /XML FILE"];
pub const START: &[&str] = &["schtasks /Run /TN kindlb"];
/// The task is missing if its creation has failed.
pub const DISABLE: &[&str] = &["-schtasks /Delete /F /TN kindlb"];

pub fn user() -> String {
    join(["USERDOMAIN", "USERNAME"].into_iter().flat_map(env::var), "\\")
}

/// Returns the XML in UTF-16, as `schtasks` expects it. The logon type S4U shows no window. By default
/// a task has a low priority, and ends on battery power or after three days.
pub fn task(Definition { program, arguments, .. }: &Definition, user: &str) -> Vec<u8> {
    let arguments = join(arguments.iter().map(|word| quoted(word)), " ");
    let [program, arguments, user] = [program, &arguments, user].map(encode_text);
    let text = format!(
        r#"<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>Load balancer for kind clusters. {MARK}.</Description></RegistrationInfo>
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="User">
      <UserId>{user}</UserId><LogonType>S4U</LogonType><RunLevel>HighestAvailable</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>StopExisting</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>4</Priority>
  </Settings>
  <Actions Context="User">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"#
    );
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

/// On a command line, backslashes are special only before a quote.
fn quoted(word: &str) -> String {
    let double_last_backslashes = |part: &str| {
        let backslashes = &part[part.trim_end_matches('\\').len()..];
        format!("{part}{backslashes}")
    };
    format!("\"{}\"", join(word.split('"').map(double_last_backslashes), "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_task() {
        let bytes = task(&Definition::awkward(), r"PC\R&D");
        let units = bytes.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair));
        let task = String::from_utf16(&Vec::from_iter(units)).unwrap();
        for part in [
            r#"<Arguments>"autostart" "--names" "--logs-dir=/a b/\"%h\" $HOME &lt;&amp;&gt;\\"</Arguments>"#,
            r"<UserId>PC\R&amp;D</UserId>",
        ] {
            assert!(task.contains(part), "{task}");
        }
    }
}
