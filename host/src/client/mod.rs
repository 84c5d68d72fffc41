//! An HTTP client for servers that may be hostile: no redirects, and every reply bounded in size and time.

mod dates;
mod download;
mod error;
mod exchange;
mod pool;
mod token;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::{Method, StatusCode, header};
use reqwest::RequestBuilder;
use url::Host;
pub use url::Url;

pub use self::dates::retry_after;
pub use self::download::Download;
pub use self::error::FetchError;
use self::pool::Pool;
use self::token::Token;

const USER_AGENT: &str = concat!("onlooker/", env!("CARGO_PKG_VERSION"));

/// How long a server may take to start its answer, or stay below the minimum rate.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Default, PartialEq, Eq, clap::Args)]
pub struct ClientOptions {
    /// PEM certificates to trust besides the system's roots
    #[arg(long, value_name = "FILE", help_heading = "Outgoing requests")]
    pub ca_file: Option<PathBuf>,
    /// PEM certificate chain to present to servers that ask for one
    #[arg(
        long,
        value_name = "FILE",
        requires = "client_key",
        help_heading = "Outgoing requests"
    )]
    pub client_cert: Option<PathBuf>,
    /// PEM private key of --client-cert
    #[arg(
        long,
        value_name = "FILE",
        requires = "client_cert",
        help_heading = "Outgoing requests"
    )]
    pub client_key: Option<PathBuf>,
    /// File that holds a bearer token
    #[arg(long, value_name = "FILE", help_heading = "Outgoing requests")]
    pub token_file: Option<PathBuf>,
    /// Environment variable that holds a bearer token
    #[arg(
        long,
        value_name = "NAME",
        conflicts_with = "token_file",
        help_heading = "Outgoing requests"
    )]
    pub token_env: Option<String>,
    /// HTTP proxy, in place of HTTPS_PROXY and HTTP_PROXY
    #[arg(long, value_name = "URL", help_heading = "Outgoing requests")]
    pub proxy: Option<SecretUrl>,
    /// Your email address or URL, for the User-Agent; some logs throttle clients that give none
    #[arg(long, value_name = "TEXT", value_parser = parse_contact, help_heading = "Outgoing requests")]
    pub contact: Option<String>,
}

fn parse_contact(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    // A parenthesis or a backslash would end the header's comment.
    let is_fit = |byte: u8| (b' '..=b'~').contains(&byte) && !b"()\\".contains(&byte);
    if (1..=200).contains(&text.len()) && text.bytes().all(is_fit) {
        Ok(text.into())
    } else {
        Err("expected up to 200 characters of printable ASCII, without parentheses or backslashes")
    }
}

/// A URL that may hold a secret, or `@FILE` to read it from a file. It is never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretUrl(String);

impl SecretUrl {
    /// `flag` names the option in errors.
    pub fn resolve(&self, flag: &str) -> Result<Url> {
        let text = match self.0.strip_prefix('@') {
            Some(path) => crate::files::read_text(path.as_ref())?,
            None => self.0.clone(),
        };
        parse_url(&text).map_err(|cause| anyhow::anyhow!("{flag}: {cause}"))
    }
}

impl From<String> for SecretUrl {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SecretUrl(..)")
    }
}

/// Parses an http or https URL. Fits clap's `value_parser`.
pub fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err("the URL must start with https:// or http://".into())
        }
        Err(error) => Err(format!("not a URL: {error}")),
    }
}

/// `url` without its user, password and query, for logs and pages.
pub fn redact(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Cheap to clone. Clones, and clients made from equal options, share their connections.
#[derive(Debug, Clone)]
pub struct Client {
    pool: Arc<Pool>,
    token: Option<Token>,
    contact: Option<Arc<str>>,
    timeout: Duration,
    is_direct: bool,
}

impl Client {
    pub fn new(options: &ClientOptions) -> Result<Self> {
        let token = match (&options.token_file, &options.token_env) {
            (Some(path), _) => Some(Token::from_file(path)?),
            (None, Some(name)) => Some(Token::from_env(name)?),
            (None, None) => None,
        };
        Ok(Self {
            pool: Pool::shared(options)?,
            token,
            contact: options.contact.as_deref().map(Arc::from),
            timeout: TIMEOUT,
            is_direct: false,
        })
    }

    /// This client without its token, for any server but the one that the token is for.
    pub fn anonymous(&self) -> Self {
        Self {
            token: None,
            ..self.clone()
        }
    }

    /// This client, never sending plain HTTP through a proxy: for a service on this machine's own link.
    pub fn direct(&self) -> Self {
        Self {
            is_direct: true,
            ..self.clone()
        }
    }

    /// This client, with the token in the environment variable `name` if it has none and that is set.
    pub fn or_token_from_env(&self, name: &str) -> Result<Self> {
        if self.has_token() || std::env::var_os(name).is_none_or(|value| value.is_empty()) {
            return Ok(self.clone());
        }
        Ok(Self {
            token: Some(Token::from_env(name)?),
            ..self.clone()
        })
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// This client, giving up on a silent or dripping server after `timeout`.
    pub fn with_patience(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    /// The body of a 200 reply, of at most `limit` bytes once decoded.
    pub async fn get(&self, url: &Url, limit: usize) -> Result<Bytes, FetchError> {
        self.stream(url, limit).await?.collect().await
    }

    /// As [`Self::get`], a piece at a time.
    pub async fn stream(&self, url: &Url, limit: usize) -> Result<Download, FetchError> {
        let response = self.send(self.request(Method::GET, url)?).await?;
        if response.status() != StatusCode::OK {
            return Err(FetchError::refused(&response).suggesting_contact(self.contact.is_none()));
        }
        Download::new(response, limit, self.timeout)
    }

    /// Posts text, and gives the reply whatever its status, unless the server asks for a pause.
    pub async fn post(
        &self,
        url: &Url,
        body: impl Into<Bytes>,
        limit: usize,
    ) -> Result<(StatusCode, Bytes), FetchError> {
        let response = self
            .send_body(url, "text/plain; charset=utf-8", body.into())
            .await?;
        let asks_for_a_pause = response.status() == StatusCode::TOO_MANY_REQUESTS
            || (response.status().is_server_error() && retry_after(response.headers()).is_some());
        if asks_for_a_pause {
            return Err(FetchError::refused(&response));
        }
        Ok((
            response.status(),
            Download::new(response, limit, self.timeout)?
                .collect()
                .await?,
        ))
    }

    /// Posts `json`, or sends a GET if there is none, and wants only a 2xx status back.
    pub(crate) async fn notify(&self, url: &Url, json: Option<Bytes>) -> Result<(), FetchError> {
        let response = match json {
            Some(json) => self.send_body(url, "application/json", json).await?,
            None => self.send(self.request(Method::GET, url)?).await?,
        };
        if response.status().is_success() {
            Ok(())
        } else {
            Err(FetchError::refused(&response))
        }
    }

    async fn send_body(
        &self,
        url: &Url,
        kind: &'static str,
        body: Bytes,
    ) -> Result<reqwest::Response, FetchError> {
        self.send(
            self.request(Method::POST, url)?
                .header(header::CONTENT_TYPE, kind)
                .body(body),
        )
        .await
    }

    fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder, FetchError> {
        let plain = url.scheme() == "http";
        let local = is_loopback(url);
        if plain && !local && (self.has_token() || url.authority().contains('@')) {
            return Err(FetchError::Insecure);
        }
        let connections = if plain && (local || self.is_direct) {
            self.pool.local()
        } else {
            self.pool.remote()
        };
        let mut request = connections?.request(method, url.clone());
        if let Some(contact) = &self.contact {
            request = request.header(header::USER_AGENT, format!("{USER_AGENT} ({contact})"));
        }
        Ok(match &self.token {
            Some(token) => request.header(header::AUTHORIZATION, token.header()),
            None => request,
        })
    }

    async fn send(&self, request: RequestBuilder) -> Result<reqwest::Response, FetchError> {
        let sent = tokio::time::timeout(self.timeout, request.send()).await;
        Ok(sent.map_err(|_| FetchError::Silent(self.timeout))??)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
