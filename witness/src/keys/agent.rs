//! An Ed25519 key in ssh-agent: the "request identities" and "sign" messages of RFC 9987.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use onlooker_tlog::Hash;
use ssh_key::encoding::{Decode, Decoder, Encode};
use ssh_key::{PublicKey, Signature};

use super::remote::{Backend, Connected, SESSIONS};

const REQUEST_IDENTITIES: u8 = 11;
const IDENTITIES_ANSWER: u8 = 12;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
/// OpenSSH's own limit.
const MAX_MESSAGE_BYTES: u32 = 256 * 1024;

pub(super) struct Agent {
    pub socket: PathBuf,
    /// As `ssh-add -l` prints it.
    pub fingerprint: String,
    pub timeout: Duration,
}

pub(super) struct Connection {
    stream: UnixStream,
    key_blob: Vec<u8>,
}

impl Backend for Agent {
    type Session = Connection;

    fn connect(&self) -> Result<Connected<Connection>> {
        let mut stream = UnixStream::connect(&self.socket)
            .with_context(|| format!("cannot reach ssh-agent at {}", self.socket.display()))?;
        stream.set_read_timeout(Some(self.timeout))?;
        stream.set_write_timeout(Some(self.timeout))?;
        let mut others = Vec::new();
        for key_blob in key_blobs(&call(
            &mut stream,
            &[REQUEST_IDENTITIES],
            IDENTITIES_ANSWER,
        )?)? {
            let fingerprint = format!(
                "SHA256:{}",
                Hash::of(&key_blob).to_string().trim_end_matches('=')
            );
            if fingerprint == self.fingerprint {
                let key = PublicKey::from_bytes(&key_blob)
                    .ok()
                    .and_then(|key| key.key_data().ed25519().copied());
                let public_key = key.context("it is not an Ed25519 key")?.0;
                return Ok(Connected {
                    session: Connection { stream, key_blob },
                    public_key,
                    max_sessions: SESSIONS,
                });
            }
            others.push(fingerprint);
        }
        bail!(
            "ssh-agent at {} is locked or lacks this key; it holds [{}]",
            self.socket.display(),
            others.join(", ")
        )
    }

    fn sign(&self, connection: &mut Connection, message: &[u8]) -> Result<Vec<u8>> {
        let mut request = vec![SIGN_REQUEST];
        connection.key_blob.encode(&mut request)?;
        message.encode(&mut request)?;
        0_u32.encode(&mut request)?;
        signature(&call(&mut connection.stream, &request, SIGN_RESPONSE)?)
    }
}

pub(super) fn key_blobs(identities_answer: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut answer = Decoder::from_bytes(identities_answer)?;
    let mut blobs = Vec::new();
    for _ in 0..u32::decode(&mut answer)? {
        blobs.push(Vec::<u8>::decode(&mut answer)?);
        let _comment = Vec::<u8>::decode(&mut answer)?;
    }
    Ok(blobs)
}

pub(super) fn signature(sign_response: &[u8]) -> Result<Vec<u8>> {
    Ok(Decoder::from_bytes(sign_response)?
        .read_prefixed(Signature::decode)?
        .as_bytes()
        .to_vec())
}

/// Sends one message, and returns the contents of an answer of the expected type.
fn call(stream: &mut UnixStream, request: &[u8], expected: u8) -> Result<Vec<u8>> {
    stream
        .write_all(&request.encode_vec()?)
        .context("cannot write to ssh-agent")?;
    let mut length = [0; 4];
    stream
        .read_exact(&mut length)
        .context("ssh-agent did not answer")?;
    let length = u32::from_be_bytes(length);
    ensure!(
        length <= MAX_MESSAGE_BYTES,
        "the answer claims {length} bytes: this is not ssh-agent's socket"
    );
    let mut answer = vec![0; usize::try_from(length)?];
    stream
        .read_exact(&mut answer)
        .context("ssh-agent's answer is cut short")?;
    Ok(answer
        .strip_prefix(&[expected])
        .context("ssh-agent refused: is it locked, or has the key expired?")?
        .to_vec())
}
