//! A named pipe, for administrators and for the user who runs kindlb.

use std::io;
use std::time::Duration;

use anyhow::Result;
use tokio::net::windows::named_pipe::{
    ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions,
};

use super::pipe_access::PipeAccess;

const PIPE: &str = r"\\.\pipe\kindlb";
const ERROR_PIPE_BUSY: i32 = 231;

pub type Address = &'static str;
pub type Accepted = NamedPipeServer;
pub type Connected = NamedPipeClient;

pub struct Listener {
    access: PipeAccess,
    waiting: NamedPipeServer,
}

impl Listener {
    pub fn bind() -> Result<Self> {
        let access = PipeAccess::for_this_user()?;
        let waiting = access.create(ServerOptions::new().first_pipe_instance(true), PIPE)?;
        Ok(Self { access, waiting })
    }

    pub async fn accept(&mut self) -> io::Result<NamedPipeServer> {
        self.waiting.connect().await?;
        let next = self.access.create(&ServerOptions::new(), PIPE)?;
        Ok(std::mem::replace(&mut self.waiting, next))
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
