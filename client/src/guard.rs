//! Keeping requests to URLs that users choose away from the cluster's own network.

use std::net::{IpAddr, Ipv4Addr};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// Judges the very addresses that are dialled, so that a name cannot change its answer in between.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub allow_private: bool,
    /// What to say of an address that is refused.
    pub refusal: &'static str,
}

impl Guard {
    fn allows(self, address: IpAddr) -> bool {
        self.allow_private || is_public(address)
    }

    /// An address in a URL never meets the resolver.
    pub fn check(self, url: &Url) -> Result<(), &'static str> {
        match url.host() {
            _ if url.scheme() != "https" => Err("only https:// is followed"),
            Some(Host::Ipv4(address)) if !self.allows(address.into()) => Err(self.refusal),
            Some(Host::Ipv6(address)) if !self.allows(address.into()) => Err(self.refusal),
            _ => Ok(()),
        }
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = *self;
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<_> = found.filter(|address| guard.allows(address.ip())).collect();
            if allowed.is_empty() { Err(guard.refusal.into()) } else { Ok(Box::new(allowed.into_iter()) as Addrs) }
        })
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let is_special = matches!(
                address.octets(),
                [0 | 224..=255, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(is_special || address.is_private() || address.is_loopback() || address.is_link_local())
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address inside.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOT_PUBLIC: &str = "not public";

    fn verdict(host: &str) -> Result<(), &'static str> {
        Guard { allow_private: false, refusal: NOT_PUBLIC }
            .check(&Url::parse(&format!("https://{host}/logo.png")).unwrap())
    }

    #[test]
    fn only_public_addresses_pass_however_they_are_written() {
        let private = "127.0.0.1 0x7f.1 2130706433 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.0.1 100.64.0.1 \
                       [::1] [::] [fe80::1] [fd00::1] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:7f00:1::]";
        for host in private.split(' ') {
            assert_eq!(verdict(host), Err(NOT_PUBLIC), "{host}");
        }
        for host in ["203.0.113.7", "172.32.0.1", "[2001:db8::1]", "[64:ff9b::cb00:7107]", "example.com"] {
            assert_eq!(verdict(host), Ok(()), "{host}");
        }
    }
}
