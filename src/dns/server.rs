//! The server's sockets: UDP and TCP on loopback for this machine, and TCP for the clusters.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::answer::{Asker, answer};
use crate::handover::Handover;
use crate::model::Zone;
use crate::stream::Listener;
use crate::task::{Shared, Task, spawn};

/// Windows can name no port for a server, and has all of 127.0.0.0/8 on its loopback.
const USUAL_ADDRESS: SocketAddr = match cfg!(windows) {
    true => SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 107, 0, 53)), 53),
    false => SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 10753),
};
/// For each socket. CoreDNS keeps one connection for each query that it has under way.
const MOST_CONNECTIONS: usize = 512;
/// CoreDNS keeps an idle connection for 10 s.
const IDLE: Duration = Duration::from_secs(15);

/// Answers until it is dropped.
pub struct Server {
    /// Where this machine can ask.
    pub address: SocketAddr,
    responder: Responder,
    handover: Handover,
    for_clusters: Shared<BTreeMap<IpAddr, (u16, Task)>>,
    _for_machine: [Task; 2],
}

#[derive(Clone)]
struct Responder {
    zone: watch::Receiver<Arc<Zone>>,
    domains: Arc<[String]>,
}

impl Server {
    pub async fn start(
        zone: watch::Receiver<Arc<Zone>>,
        domains: Vec<String>,
        handover: Handover,
    ) -> Result<Self> {
        let bind = async |address| {
            let listener = Listener::open(address, &handover)?;
            io::Result::Ok((UdpSocket::bind(listener.address).await?, listener))
        };
        let (socket, listener) = match bind(USUAL_ADDRESS).await {
            Ok(bound) => bound,
            Err(_) => bind((Ipv4Addr::LOCALHOST, 0).into()).await.context("cannot serve DNS")?,
        };
        let (address, responder) = (listener.address, Responder { zone, domains: domains.into() });
        let _for_machine = [
            spawn(responder.clone().serve_udp(socket)),
            spawn(responder.clone().serve_tcp(listener, Asker::Machine)),
        ];
        Ok(Self { address, responder, handover, for_clusters: Shared::default(), _for_machine })
    }

    /// Returns the TCP port that answers clusters at this address of ours, and opens it if need be.
    pub fn port_for_clusters(&self, address: IpAddr) -> io::Result<u16> {
        let mut open = self.for_clusters.lock();
        if let Some((port, _)) = open.get(&address) {
            return Ok(*port);
        }
        let listener = Listener::open((address, 0).into(), &self.handover)?;
        let port = listener.address.port();
        let task = spawn(self.responder.clone().serve_tcp(listener, Asker::Cluster));
        open.insert(address, (port, task));
        Ok(port)
    }
}

impl Responder {
    fn answer(&self, request: &[u8], asker: Asker) -> Option<Vec<u8>> {
        answer(request, asker, &self.zone.borrow(), &self.domains)
    }

    /// An answer has at most two addresses, so it always fits a datagram.
    async fn serve_udp(self, socket: UdpSocket) {
        let mut buffer = vec![0; 4096];
        loop {
            // Windows reports an error here if an earlier answer has found its client gone.
            let Ok((length, client)) = socket.recv_from(&mut buffer).await else {
                sleep(Duration::from_millis(5)).await;
                continue;
            };
            if let Some(response) = self.answer(&buffer[..length], Asker::Machine) {
                socket.send_to(&response, client).await.ok();
            }
        }
    }

    async fn serve_tcp(self, mut listener: Listener, asker: Asker) {
        let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        loop {
            let stream = listener.accept("DNS: ").await.stream;
            let Ok(permit) = room.clone().try_acquire_owned() else { continue };
            let responder = self.clone();
            tokio::spawn(async move {
                stream.set_nodelay(true).ok();
                let mut stream = BufReader::new(stream);
                while let Ok(Some(())) = timeout(IDLE, responder.exchange(&mut stream, asker)).await
                {
                }
                drop(permit);
            });
        }
    }

    /// Returns `None` when the connection is to end.
    async fn exchange(&self, stream: &mut BufReader<TcpStream>, asker: Asker) -> Option<()> {
        let mut request = vec![0; stream.read_u16().await.ok()?.into()];
        stream.read_exact(&mut request).await.ok()?;
        let response = self.answer(&request, asker)?;
        let length = u16::try_from(response.len()).ok()?.to_be_bytes();
        stream.write_all(&[&length[..], &response].concat()).await.ok()
    }
}
