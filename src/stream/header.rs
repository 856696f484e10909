//! The header of the PROXY protocol.

use std::io;
use std::net::{IpAddr, SocketAddr};

use ppp::{v1, v2};

use crate::model::ProxyProtocol;

pub fn header(
    version: ProxyProtocol,
    client: SocketAddr,
    front: SocketAddr,
) -> io::Result<Vec<u8>> {
    // A header has one family, and a tunnel or a host port may hand over a client of the other.
    let is_mixed = client.is_ipv4() != front.is_ipv4();
    let [client, front] = [client, front].map(|end| match end.ip() {
        IpAddr::V4(address) if is_mixed => (address.to_ipv6_mapped(), end.port()).into(),
        _ => end,
    });
    match version {
        ProxyProtocol::V1 => Ok(v1::Addresses::from((client, front)).to_string().into_bytes()),
        ProxyProtocol::V2 => {
            let command = v2::Version::Two | v2::Command::Proxy;
            v2::Builder::with_addresses(command, v2::Protocol::Stream, (client, front)).build()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_both_ends_in_one_family() {
        let of = |version, client: &str| {
            header(version, client.parse().unwrap(), "10.0.0.7:80".parse().unwrap()).unwrap()
        };
        assert_eq!(
            of(ProxyProtocol::V1, "10.0.0.1:258"),
            b"PROXY TCP4 10.0.0.1 10.0.0.7 258 80\r\n"
        );
        assert_eq!(
            of(ProxyProtocol::V1, "[::1]:258"),
            b"PROXY TCP6 ::1 ::ffff:10.0.0.7 258 80\r\n"
        );
        let expected = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x0a\0\0\x01\x0a\0\0\x07\x01\x02\0\x50";
        assert_eq!(of(ProxyProtocol::V2, "10.0.0.1:258"), expected);
    }
}
