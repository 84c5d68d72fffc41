//! Where the keys are.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::agent::Agent;
use super::file;
use super::key::{Key, Secret};
use super::pkcs11::Token;
use super::pkcs11_uri::Pkcs11Uri;
use super::remote::RemoteKey;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Keys")]
pub struct KeyOptions {
    /// Sign with this key instead of DIR's: a file, ssh-agent:SHA256:FINGERPRINT, or a pkcs11: URI [repeatable]
    #[arg(long = "key", value_name = "KEY")]
    pub keys: Vec<String>,

    /// Also sign with an ML-DSA-44 key, made in DIR unless --key gives one, and serve POST /sign-subtree
    #[arg(long = "ml-dsa-44")]
    pub ml_dsa_44: bool,

    /// The socket of the agent that holds an ssh-agent: key
    #[arg(long, value_name = "SOCKET", env = "SSH_AUTH_SOCK", hide_env_values = true)]
    pub ssh_agent: Option<PathBuf>,

    /// How long to wait for ssh-agent or a PKCS#11 token before answering 503
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = onlooker_host::time::parse_duration)]
    pub sign_timeout: Duration,
}

impl Default for KeyOptions {
    fn default() -> Self {
        Self { keys: Vec::new(), ml_dsa_44: false, ssh_agent: None, sign_timeout: Duration::from_secs(5) }
    }
}

impl KeyOptions {
    /// Opens one value of `--key`.
    pub(super) async fn open(&self, source: &str, name: &str) -> Result<Key> {
        let timeout = self.sign_timeout;
        let remote = match source.trim().split_once(':') {
            Some((scheme, fingerprint)) if scheme.eq_ignore_ascii_case("ssh-agent") => {
                let socket = self.ssh_agent.clone().context("an ssh-agent: key needs --ssh-agent or SSH_AUTH_SOCK")?;
                let agent = Agent { socket, fingerprint: fingerprint.into(), timeout };
                RemoteKey::open(agent, timeout).await.with_context(|| format!("cannot use the key {source}"))?
            }
            Some((scheme, uri)) if scheme.eq_ignore_ascii_case("pkcs11") => {
                let token = Token::new(Pkcs11Uri::parse(uri).context("bad pkcs11: URI in --key")?)?;
                RemoteKey::open(token, timeout).await.with_context(|| format!("cannot use the key {source}"))?
            }
            _ => {
                anyhow::ensure!(!source.contains("PRIVATE+KEY+"), "--key takes the key's file, never the key itself");
                return file::read(Path::new(source), name);
            }
        };
        Key::new(name, Secret::RemoteEd25519(remote))
    }
}
