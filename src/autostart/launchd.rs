//! A daemon of launchd. It is not the user's agent, because loopback aliases need root.

use html_escape::encode_text;

use super::definition::{Definition, MARK};
use crate::model::text::join;

pub const PLIST: &str = "/Library/LaunchDaemons/dev.kindlb.plist";

pub const REGISTER: &[&str] = &["/bin/launchctl enable system/dev.kindlb"];
/// launchd reads a plist only when it loads the job. `bootout` fails for one that is not loaded.
pub const START: &[&str] =
    &["-/bin/launchctl bootout system/dev.kindlb", "/bin/launchctl bootstrap system FILE"];
pub const DISABLE: &[&str] = &["-/bin/launchctl bootout system/dev.kindlb"];

pub fn plist(Definition { program, arguments, variables }: &Definition) -> String {
    let string = |text: &String| format!("<string>{}</string>", encode_text(text));
    let words = join([program].into_iter().chain(arguments).map(string), "\n    ");
    let pairs = variables.iter().map(|(name, value)| format!("<key>{name}</key>{}", string(value)));
    let variables = join(pairs, "\n    ");
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<!-- {MARK}. `kindlb restart` changes its flags, and `kindlb disable` removes it. -->
<plist version="1.0">
<dict>
  <key>Label</key><string>dev.kindlb</string>
  <key>ProgramArguments</key>
  <array>
    {words}
  </array>
  <key>EnvironmentVariables</key>
  <dict>
    {variables}
  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>30</integer>
  <!-- Otherwise launchd throttles it, and with it every tunnel. -->
  <key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_plist() {
        let plist = plist(&Definition::awkward());
        for part in [
            r#"<string>--logs-dir=/a b/"%h" $HOME &lt;&amp;&gt;\</string>"#,
            "<key>DOCKER_HOST</key><string>unix:///a b/%t$x&amp;.sock</string>",
        ] {
            assert!(plist.contains(part), "{plist}");
        }
    }
}
