//! Reads a small file in a container.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use bollard::query_parameters::DownloadFromContainerOptions;
use futures::TryStreamExt;
use tokio::io::AsyncWriteExt;

use super::{Engine, QUICK, is_not_found, status_of};
use crate::task::within;

const LIMIT: usize = 1 << 20;
/// Reads a path. Prints `absent`, or else `found`, the file and a last line `#end`.
const PRINT_FILE: &str = r#"
read -r path
[ -e "$path" ] || { echo absent; exit; }
echo found
cat -- "$path" && printf '\n#end\n'
"#;

impl Engine {
    /// Returns `None` if there is no such file.
    pub async fn read_file(&self, container: &str, path: &str) -> Result<Option<String>> {
        match within(QUICK, self.copy_file(container, path)).await {
            Ok(text) => Ok(Some(text)),
            Err(error) if is_not_found(&error) => Ok(None),
            // Rootless Docker copies nothing from a container that has a read-only mount of a
            // `nosuid` file system, because it may not mount that again.
            Err(error) if status_of(&error) == Some(500) => {
                within(QUICK, self.print_file(container, path)).await.map_err(|_| error)
            }
            Err(error) => Err(error),
        }
    }

    async fn copy_file(&self, container: &str, path: &str) -> Result<String> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let mut chunks = self.docker.download_from_container(container, Some(options));
        let mut archive = Vec::new();
        while let Some(chunk) = chunks.try_next().await?.filter(|_| archive.len() < LIMIT) {
            archive.extend(chunk);
        }
        let mut text = String::new();
        let mut archive = tar::Archive::new(archive.as_slice());
        let mut file = archive.entries()?.next().context("the engine sent an empty archive")??;
        file.read_to_string(&mut text)?;
        Ok(text)
    }

    async fn print_file(&self, container: &str, path: &str) -> Result<Option<String>> {
        let mut session = self.run_script(container, PRINT_FILE).await?;
        session.input.write_all(format!("{path}\n").as_bytes()).await?;
        session.input.flush().await?;
        if session.line().await? == "absent" {
            return Ok(None);
        }
        let mut text = String::new();
        loop {
            match session.line().await?.as_str() {
                "#end" => return Ok(Some(text)),
                line => text.extend([line, "\n"]),
            }
            ensure!(text.len() < LIMIT, "the file is too large");
        }
    }
}
