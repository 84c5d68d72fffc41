//! `X-Forwarded-For`.

use std::net::{IpAddr, SocketAddr};

/// Walks the header's `lines` from their end for as long as each hop is trusted: the rest is the client's own claim.
pub fn client<'a>(
    proxy: IpAddr,
    lines: impl DoubleEndedIterator<Item = &'a [u8]>,
    is_trusted: impl Fn(IpAddr) -> bool,
) -> IpAddr {
    let mut client = proxy;
    for hop in lines
        .rev()
        .flat_map(|line| line.rsplit(|&byte| byte == b','))
    {
        let hop = str::from_utf8(hop).unwrap_or_default().trim();
        let Ok(address) = hop
            .parse()
            .or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip()))
        else {
            break;
        };
        client = address.to_canonical();
        if !is_trusted(client) {
            break;
        }
    }
    client
}
