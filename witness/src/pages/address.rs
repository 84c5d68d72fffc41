//! The addresses that a page may give for the witness. The one that it is bound to seldom works for anyone else.

use onlooker_host::client::{self, Url};
use onlooker_host::http::{Request, header};

use crate::Witness;

const PROXY_HEADERS: [&str; 6] = [
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
];

impl Witness {
    /// What `--public-url` says, without the last slash.
    pub fn public_url(&self) -> Option<String> {
        self.options.public_url.as_ref().map(base)
    }

    /// Where the witness is for whoever sent `request` to another port of this host, such as a node's.
    pub fn address_for_visitor_of(&self, request: &Request) -> Option<String> {
        let on_this_host = || {
            let bound = self.options.listen.listen?;
            let mut url = Url::parse(&self.direct_address(request)?).ok()?;
            let host = url.host_str()?.trim_matches(['[', ']']);
            let is_reachable = bound.ip().is_unspecified()
                || host.parse() == Ok(bound.ip())
                || host == "localhost" && bound.ip().is_loopback();
            url.set_port(Some(bound.port())).ok()?;
            (is_reachable && bound.port() != 0).then(|| base(&url))
        };
        let bastion = || self.bastion_urls.get()?.first().cloned();
        self.public_url().or_else(bastion).or_else(on_this_host)
    }

    /// The addresses that work for whoever sent `request`, best first. Behind a proxy there may be none.
    pub(super) fn addresses(&self, request: &Request) -> Vec<String> {
        if let Some(url) = self.public_url() {
            return vec![url];
        }
        let bastions = self.bastion_urls.get().into_iter().flatten().cloned();
        bastions.chain(self.direct_address(request)).collect()
    }

    /// A proxy may change the scheme, the host and the path, so only a request that came straight shows the address.
    fn direct_address(&self, request: &Request) -> Option<String> {
        let listen = &self.options.listen;
        let headers = request.headers();
        if !listen.trusted_proxy.is_empty()
            || PROXY_HEADERS.iter().any(|&name| headers.contains_key(name))
        {
            return None;
        }
        let host = match request.uri().authority() {
            Some(authority) => authority.as_str(),
            None => headers.get(header::HOST)?.to_str().ok()?,
        };
        let scheme = if listen.tls_cert.is_some() {
            "https"
        } else {
            "http"
        };
        let mut url = Url::parse(&format!("{scheme}://{host}")).ok()?;
        url.set_path(listen.path_prefix.as_deref().unwrap_or_default());
        listen.listen.map(|_| base(&url))
    }
}

fn base(url: &Url) -> String {
    client::redact(url).trim_end_matches('/').to_owned()
}
