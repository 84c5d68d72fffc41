//! `--admin-listen`: the commands of `onlooker witness logs` over HTTP, for whoever holds the token.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use onlooker_host::http::{self, HeaderValue, Method, Peer, Request, Response, StatusCode, header};
use onlooker_host::{files, text, time};
use onlooker_tlog::{Hash, VerifierKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::catalog::{self, LogKey, Mistake};
use crate::store::{Digest, Incidents, Logs, PAGE};
use crate::summary::Summary;
use crate::{Witness, incident};

/// 128 bits in base64.
const MIN_TOKEN_CHARS: usize = 22;
const MAX_TOKEN_FILE_BYTES: u64 = 4096;

/// The file is read for each request, so a token stops working the moment it is replaced or deleted.
pub struct TokenFile(PathBuf);

impl TokenFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = Self(path.into());
        file.digest().map(|_| file)
    }

    pub fn open_or_create(path: &Path) -> Result<Self> {
        if !path.try_exists()? {
            let mut token = Zeroizing::new([0; 32]);
            aws_lc_rs::rand::fill(&mut *token)?;
            files::create_secret(
                path,
                Zeroizing::new(hex::encode(token.as_slice()) + "\n").as_bytes(),
            )?;
        }
        Self::open(path)
    }

    /// Comparing digests tells nothing of the token by its timing.
    fn digest(&self) -> Result<Hash> {
        let content = Zeroizing::new(files::read_text_up_to(&self.0, MAX_TOKEN_FILE_BYTES)?);
        let token = content.trim();
        ensure!(
            token.len() >= MIN_TOKEN_CHARS && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the admin token in {} must be one word of at least {MIN_TOKEN_CHARS} printable ASCII characters",
            self.0.display()
        );
        Ok(Hash::of(token))
    }

    fn admits(&self, request: &Request) -> Result<bool> {
        let credentials = request
            .headers()
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        let Some((scheme, token)) = credentials.and_then(|text| text.split_once(' ')) else {
            return Ok(false);
        };
        Ok(scheme.eq_ignore_ascii_case("bearer") && Hash::of(token.trim()) == self.digest()?)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    origin: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Addition {
    vkey: VerifierKey,
    origin: Option<String>,
    qpd: Option<NonZeroU32>,
    contact: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LogBastion {
    origin: String,
    bastion: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Malformed(String);

pub async fn handle(witness: &Arc<Witness>, token: &TokenFile, request: Request) -> Response {
    match token.admits(&request) {
        Ok(true) => {}
        Ok(false) => {
            let mut response = http::text(
                StatusCode::UNAUTHORIZED,
                "give the admin token as a bearer token\n",
            );
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return response;
        }
        Err(error) => {
            witness.log_outage(&error);
            return http::text(
                StatusCode::SERVICE_UNAVAILABLE,
                "the witness cannot read its admin token\n",
            );
        }
    }
    // In a task of its own, so that a client that hangs up leaves no log changed without its registries.
    let witness = witness.clone();
    let outcome = tokio::spawn(async move { answer(&witness, &request).await }).await;
    outcome
        .map_err(anyhow::Error::from)
        .flatten()
        .unwrap_or_else(|error| {
            let status = match error.downcast_ref() {
                Some(Mistake::UnknownLog(_)) => StatusCode::NOT_FOUND,
                Some(
                    Mistake::NoSuchKey(_)
                    | Mistake::NoSuchBastion(_)
                    | Mistake::RemovedKey
                    | Mistake::FollowsParent(_),
                ) => StatusCode::CONFLICT,
                Some(Mistake::Origin(_) | Mistake::WitnessKey) => StatusCode::BAD_REQUEST,
                None if error.is::<Malformed>() => StatusCode::BAD_REQUEST,
                None => StatusCode::SERVICE_UNAVAILABLE,
            };
            http::text(
                status,
                format!("{}\n", text::printable(&format!("{error:#}"))),
            )
        })
}

async fn answer(witness: &Witness, request: &Request) -> Result<Response> {
    witness.check_sound()?;
    let store = &*witness.store;
    let path = request.uri().path();
    let answer = match path {
        "/logs" | "/incidents" if !http::is_read(request) => {
            return Ok(http::method_not_allowed("GET, HEAD"));
        }
        "/logs" => {
            let rows = store.logs(Logs::All, cursor(request)?).await?;
            page(
                "logs",
                rows.iter()
                    .map(|row| Ok((row.id, Summary::new(row.open()?, &witness.refusals)))),
            )?
        }
        "/incidents" => {
            let rows = store.incidents(Incidents::All, cursor(request)?).await?;
            page(
                "incidents",
                rows.iter()
                    .map(|row| Ok((row.id, incident::alert_of(row)?))),
            )?
        }
        _ => {
            let Some(command) = path.strip_prefix("/logs/") else {
                return Ok(http::not_found());
            };
            if request.method() != Method::POST {
                return Ok(http::method_not_allowed("POST"));
            }
            let Some(changed) = change(witness, command, request.body()).await? else {
                return Ok(http::not_found());
            };
            let client = request
                .extensions()
                .get()
                .map(|Peer(address)| tracing::field::display(address));
            tracing::info!(
                client,
                "admin: {command} gave {}",
                text::ascii_json(&changed.to_string())
            );
            changed
        }
    };
    Ok(http::json(
        StatusCode::OK,
        text::ascii_json(&answer.to_string()) + "\n",
    ))
}

/// `None` if there is no such command.
async fn change(witness: &Witness, command: &str, body: &[u8]) -> Result<Option<Value>> {
    let store = &*witness.store;
    let log = match command {
        "add" => {
            let Addition {
                vkey,
                origin,
                qpd,
                contact,
            } = parse(body)?;
            catalog::add(store, &LogKey { vkey, origin }, qpd, contact.as_deref()).await?
        }
        "pause" | "resume" => {
            catalog::set_paused(store, &parse::<Named>(body)?.origin, command == "pause").await?
        }
        "add-key" => catalog::add_key(store, &parse(body)?).await?,
        "remove-key" => catalog::remove_key(store, &parse(body)?).await?,
        "add-bastion" | "remove-bastion" => {
            let LogBastion { origin, bastion } = parse(body)?;
            let bastion = bastion
                .parse()
                .map_err(|error| Malformed(format!("bastion: {error}")))?;
            if command == "add-bastion" {
                catalog::add_bastion(store, &origin, &bastion).await?
            } else {
                catalog::remove_bastion(store, &origin, &bastion).await?
            }
        }
        "reset-times" => {
            ensure!(
                matches!(body.trim_ascii(), b"" | b"{}"),
                Malformed("reset-times takes no fields".into())
            );
            let count =
                catalog::reset_times(store, &witness.options.identity.state.state, time::now())
                    .await?;
            return Ok(Some(json!({"reset": count})));
        }
        _ => return Ok(None),
    };
    Ok(Some(serde_json::to_value(Summary::new(
        log,
        &witness.refusals,
    ))?))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Malformed> {
    serde_json::from_slice(body)
        .map_err(|error| Malformed(format!("the body is not this command's JSON: {error}")))
}

fn cursor(request: &Request) -> Result<Option<Digest>, Malformed> {
    let id = |query: &str| {
        query
            .strip_prefix("after=")
            .and_then(Hash::from_hex)
            .map(|id| id.0)
    };
    let malformed = || Malformed("the only query is after=<the last page's next>".into());
    request
        .uri()
        .query()
        .map(|query| id(query).ok_or_else(malformed))
        .transpose()
}

fn page<T: Serialize>(
    name: &str,
    items: impl Iterator<Item = Result<(Digest, T)>>,
) -> Result<Value> {
    let (ids, items): (Vec<_>, Vec<_>) = items.collect::<Result<_>>()?;
    Ok(json!({name: items, "next": ids.get(PAGE - 1).map(hex::encode)}))
}
