//! A client that sends exactly the bytes that it is given, and pods that answer with what they got.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::sandbox::DEADLINE;

/// A request or a response.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub first_line: String,
    /// The names are in lower case, and sorted.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Message {
    /// Reads a body only if its length is announced, as Django does.
    pub fn read(stream: &mut impl BufRead) -> Option<Self> {
        let mut lines = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let mut message = Self { first_line: lines.next()?, ..Self::default() };
        for line in lines {
            let (name, value) = line.split_once(':').unwrap();
            message.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        message.headers.sort();
        let length = message.header("content-length").map_or(0, |text| text.parse().unwrap());
        stream.take(length).read_to_string(&mut message.body).ok()?;
        Some(message)
    }

    pub fn header(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    pub fn status(&self) -> u16 {
        self.first_line[9..12].parse().unwrap()
    }

    /// Returns the request as the pod got it, from that pod's response.
    pub fn echoed(&self) -> Self {
        assert_eq!(self.status(), 200, "{}", self.body);
        Self::read(&mut self.body.as_bytes()).unwrap()
    }

    pub fn target(&self) -> &str {
        self.first_line.split(' ').nth(1).unwrap()
    }
}

pub fn ask(server: SocketAddr, request: &str) -> Message {
    let mut stream = TcpStream::connect(server).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    Message::read(&mut BufReader::new(stream)).expect("a response")
}

/// Each request that a pod has got, with the pod's number.
pub type Received = Arc<Mutex<Vec<(usize, Message)>>>;

/// Starts a pod that names itself in the header `pod`.
///
/// The header `pod-NUMBER` tells it how to answer: a status and then headers, each after a `|`, or
/// `close` or `hang`.
pub fn start_pod(number: usize, received: &Received) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, received) = (listener.local_addr().unwrap(), received.clone());
    thread::spawn(move || {
        for stream in listener.incoming() {
            let received = received.clone();
            thread::spawn(move || echo(number, stream.unwrap(), &received));
        }
    });
    address
}

fn echo(number: usize, mut stream: TcpStream, received: &Received) {
    let Some(request) = Message::read(&mut BufReader::new(&stream)) else { return };
    received.lock().unwrap().push((number, request.clone()));
    let script = request.header(&format!("pod-{number}")).unwrap_or("200");
    let (status, further) =
        script.split_once('|').map_or((script, String::new()), |(status, rest)| {
            (status, rest.replace('|', "\r\n") + "\r\n")
        });
    match status {
        "close" => return,
        "hang" => return drop(stream.read(&mut [0])),
        _ => {}
    }
    let Message { first_line, headers, body } = &request;
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    let echoed = format!("{first_line}\n{headers}\n{body}");
    let head = format!(
        "{further}pod: {number}\r\nconnection: close\r\ncontent-type: text/plain\r\ncontent-length: {}",
        echoed.len()
    );
    stream.write_all(format!("HTTP/1.1 {status} OK\r\n{head}\r\n\r\n{echoed}").as_bytes()).ok();
}
