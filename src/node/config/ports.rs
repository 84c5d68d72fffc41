//! Two listeners on one port, found without binding either.

use std::collections::HashMap;
use std::net::IpAddr;

use onlooker_host::listen::parse_address;

use super::table::{Mistake, Setting};

/// For each port, who listens on which address.
#[derive(Default)]
pub struct Ports(HashMap<u16, Vec<(IpAddr, String)>>);

impl Ports {
    /// Takes the address of `listen` and of each `…-listen` among `settings`.
    pub fn claim(&mut self, owner: &str, settings: &[Setting]) -> Result<(), Mistake> {
        for Setting { key, values, at } in settings
            .iter()
            .filter(|setting| setting.key.ends_with("listen"))
        {
            let addresses = values
                .iter()
                .flatten()
                .filter_map(|text| parse_address(text).ok());
            for (ip, port) in addresses
                .map(|address| (address.ip(), address.port()))
                .filter(|&(_, port)| port != 0)
            {
                let claims = self.0.entry(port).or_default();
                if let Some((_, earlier)) = claims
                    .iter()
                    .find(|(other, _)| covers(ip, *other) || covers(*other, ip))
                {
                    return Err(Mistake::new(
                        *at,
                        format!("`{key}` wants port {port}, which {earlier} has"),
                    ));
                }
                claims.push((ip, format!("`{key}` of {owner}")));
            }
        }
        Ok(())
    }
}

/// `[::]` takes the IPv4 addresses too.
fn covers(wide: IpAddr, narrow: IpAddr) -> bool {
    wide == narrow || wide.is_unspecified() && (wide.is_ipv6() || narrow.is_ipv4())
}
