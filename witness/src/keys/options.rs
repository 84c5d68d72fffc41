//! Where the keys are.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use onlooker_tlog::KeyType;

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

    /// Sign with ML-DSA-44 alone, and make no Ed25519 key
    #[arg(long = "ml-dsa-44-only")]
    pub ml_dsa_44_only: bool,

    /// The socket of the agent that holds an ssh-agent: key
    #[arg(
        long,
        value_name = "SOCKET",
        env = "SSH_AUTH_SOCK",
        hide_env_values = true
    )]
    pub ssh_agent: Option<PathBuf>,

    /// How long to wait for ssh-agent or a PKCS#11 token before answering 503
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = onlooker_host::time::parse_duration)]
    pub sign_timeout: Duration,
}

impl Default for KeyOptions {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            ml_dsa_44: false,
            ml_dsa_44_only: false,
            ssh_agent: None,
            sign_timeout: Duration::from_secs(5),
        }
    }
}

/// One value of `--key`.
enum Place<'a> {
    File(&'a Path),
    Agent(Agent),
    Token(Pkcs11Uri),
}

impl KeyOptions {
    /// Checks `name` and reads the key files. It asks no agent or token.
    pub fn check(&self, name: &str) -> Result<()> {
        file::generate(name, KeyType::Cosignature).context("--name")?;
        self.keys
            .iter()
            .try_for_each(|source| match self.place(source)? {
                Place::File(path) => file::read(path, name).map(drop),
                Place::Agent(_) | Place::Token(_) => Ok(()),
            })
    }

    pub(super) async fn open(&self, source: &str, name: &str) -> Result<Key> {
        let remote = match self.place(source)? {
            Place::File(path) => return file::read(path, name),
            Place::Agent(agent) => RemoteKey::open(agent, self.sign_timeout).await,
            Place::Token(uri) => RemoteKey::open(Token::new(uri)?, self.sign_timeout).await,
        };
        Key::new(
            name,
            Secret::RemoteEd25519(remote.with_context(|| format!("cannot use the key {source}"))?),
        )
    }

    fn place<'a>(&self, source: &'a str) -> Result<Place<'a>> {
        ensure!(
            !self.sign_timeout.is_zero(),
            "--sign-timeout must be above 0"
        );
        ensure!(
            !source.contains("PRIVATE+KEY+") && !source.contains("PRIVATE KEY-"),
            "--key takes the key's file, never the key itself"
        );
        Ok(match source.trim().split_once(':') {
            Some((scheme, fingerprint)) if scheme.eq_ignore_ascii_case("ssh-agent") => {
                let socket = self
                    .ssh_agent
                    .clone()
                    .context("an ssh-agent: key needs --ssh-agent or SSH_AUTH_SOCK")?;
                Place::Agent(Agent {
                    socket,
                    fingerprint: fingerprint.into(),
                    timeout: self.sign_timeout,
                })
            }
            Some((scheme, uri)) if scheme.eq_ignore_ascii_case("pkcs11") => {
                Place::Token(Pkcs11Uri::parse(uri).context("bad pkcs11: URI in --key")?)
            }
            Some(("SHA256", _)) => bail!("write a key in ssh-agent as --key ssh-agent:{source}"),
            _ => Place::File(Path::new(source)),
        })
    }
}
