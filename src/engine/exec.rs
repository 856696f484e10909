//! A long-lived shell in one of our containers. Starting one takes 100 ms; a line to one, far less.

use std::pin::Pin;

use anyhow::{Context, Result, bail};
use bollard::container::LogOutput;
use bollard::exec::{CreateExecOptions, StartExecResults};
use futures::TryStreamExt;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, Lines};
use tokio_util::io::StreamReader;

use super::{Engine, QUICK};
use crate::task::within;

/// The script ends when this is dropped, provided that it ends with its input.
pub struct Session {
    pub input: SessionInput,
    pub output: SessionOutput,
}

pub type SessionInput = Pin<Box<dyn AsyncWrite + Send>>;
pub type SessionOutput = Lines<Pin<Box<dyn AsyncBufRead + Send>>>;

impl Engine {
    /// The script is a constant, so that no data is ever part of a command.
    pub async fn run_script(&self, container: &str, script: &'static str) -> Result<Session> {
        // A source tree that has been through Windows may have CRLF, which bash cannot read.
        let script = script.replace("\r\n", "\n");
        let options = CreateExecOptions {
            cmd: Some(vec!["bash", "-c", &script]),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let exec = within(QUICK, self.docker.create_exec(container, options)).await?;
        let StartExecResults::Attached { input, output } =
            within(QUICK, self.docker.start_exec(&exec.id, None)).await?
        else {
            bail!("the engine did not attach to the shell");
        };
        let bytes =
            StreamReader::new(output.map_ok(LogOutput::into_bytes).map_err(std::io::Error::other));
        Ok(Session::new(input, Box::pin(bytes)))
    }
}

impl Session {
    pub fn new(input: SessionInput, output: Pin<Box<dyn AsyncBufRead + Send>>) -> Self {
        Self { input, output: output.lines() }
    }

    pub async fn line(&mut self) -> Result<String> {
        self.output.next_line().await?.context("the container's shell has ended")
    }
}
