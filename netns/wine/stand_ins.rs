//! What Windows has for kindlb, and Wine lacks. Each hands its work to netns/wine/wine over TCP.
//!
//! With the arguments `pipe FILE` it offers the engine at Podman machine's named pipe, and then creates
//! the file. With any others it is netsh.exe, and proves nothing about that one's syntax or timing.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::ExitCode;

fn main() -> io::Result<ExitCode> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    #[cfg(windows)]
    if arguments[0] == "pipe" {
        return offer_engine(&arguments[1]);
    }
    let (mut script, mut answer) = (TcpStream::connect("127.0.0.1:2376")?, String::new());
    writeln!(script, "{}", arguments.join(" "))?;
    script.read_to_string(&mut answer)?;
    print!("{answer}");
    Ok(if answer == "Ok.\n" { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[cfg(windows)]
#[tokio::main(flavor = "current_thread")]
async fn offer_engine(ready: &str) -> io::Result<ExitCode> {
    use tokio::io::{copy, split};
    use tokio::net::windows::named_pipe::ServerOptions;

    let listen = || ServerOptions::new().create(r"\\.\pipe\podman-machine-default");
    let mut waiting = listen()?;
    std::fs::write(ready, "")?;
    loop {
        waiting.connect().await?;
        let (mut from_client, mut to_client) = split(std::mem::replace(&mut waiting, listen()?));
        tokio::spawn(async move {
            let mut engine = tokio::net::TcpStream::connect("127.0.0.1:2375").await?;
            engine.set_nodelay(true)?;
            let (mut from_engine, mut to_engine) = engine.split();
            // A pipe has no half-close, so the end of either direction ends both.
            tokio::select! {
                copied = copy(&mut from_client, &mut to_engine) => copied,
                copied = copy(&mut from_engine, &mut to_client) => copied,
            }
        });
    }
}
