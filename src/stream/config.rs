//! Which clients a relay admits, and where it sends them.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::model::RelayConfig;
use crate::os;

impl RelayConfig {
    /// `listener` is the address that the client has connected to.
    pub fn admits(&self, client: IpAddr, listener: IpAddr) -> bool {
        let client = client.to_canonical();
        let admitted = self.others.admit(client);
        // Listing the interfaces is slow, so skip it unless the result matters.
        if admitted == self.this_machine {
            return admitted;
        }
        let is_local = client.is_loopback() || client == listener || os::is_own_address(client);
        if is_local { self.this_machine } else { admitted }
    }

    /// Returns `None` if it has never had a delay, and zero once that has ended.
    pub(super) fn draw_delay(&self) -> Option<Duration> {
        Some(self.detour?.delay?.draw(crate::task::now()))
    }

    pub(super) fn upstream_for(&self, client: SocketAddr, listener: IpAddr) -> Option<SocketAddr> {
        let index = usize::from(client.port()).checked_rem(self.upstreams.len())?;
        self.admits(client.ip(), listener).then(|| self.upstreams[index])
    }
}
