//! A named pipe. By default only its creator and administrators can write to one.

use std::io;
use std::time::Duration;

use anyhow::Result;
use tokio::net::windows::named_pipe::{
    ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions,
};

const PIPE: &str = r"\\.\pipe\kindlb";
const ERROR_PIPE_BUSY: i32 = 231;

pub type Address = &'static str;
pub type Accepted = NamedPipeServer;
pub type Connected = NamedPipeClient;

pub struct Listener(NamedPipeServer);

impl Listener {
    pub fn bind() -> Result<Self> {
        Ok(Self(ServerOptions::new().first_pipe_instance(true).create(PIPE)?))
    }

    pub async fn accept(&mut self) -> io::Result<NamedPipeServer> {
        self.0.connect().await?;
        Ok(std::mem::replace(&mut self.0, ServerOptions::new().create(PIPE)?))
    }
}

pub fn addresses() -> Vec<Address> {
    vec![PIPE]
}

/// Callers set the deadline.
pub async fn connect(address: &Address) -> io::Result<NamedPipeClient> {
    loop {
        match ClientOptions::new().open(address) {
            Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY) => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            outcome => return outcome,
        }
    }
}

pub fn server_pid(_: &Connected) -> Option<u32> {
    None
}
