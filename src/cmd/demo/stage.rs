//! The demo's three parties, on loopback and in a temporary folder.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::builder::Resettable;
use onlooker_evidence::documents::report::{self, Report};
use onlooker_evidence::tracekit::sample::Log;
use onlooker_host::client::{Client, ClientOptions, Url};
use onlooker_host::http::{self, Request, StatusCode};
use onlooker_host::listen::Listener;
use onlooker_host::{files, time};
use onlooker_monitor::{Options, Service};
use onlooker_tlog::note;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub struct Stage {
    pub monitor: Service,
    log: Arc<Mutex<Log>>,
    add_checkpoint: Url,
    witnessed_size: u64,
    stop: CancellationToken,
}

pub enum Answer {
    Cosigned,
    Refused(String),
}

impl Stage {
    /// The monitor listens only if it is to `serve`.
    pub async fn start(folder: &Path, serve: bool, stop: &CancellationToken) -> Result<Self> {
        let log = Log::new("log.example.com/agents", time::now())?;
        let log_key = log.vkey().to_string();
        let log = Arc::new(Mutex::new(log));
        let listener = Listener::bind(ANY_PORT).await?;
        let served = log.clone();
        let log_url = listener.url();
        let answer = move |request: Request| match served.lock().get(request.uri().path()) {
            Some(body) => http::reply(StatusCode::OK, "application/octet-stream", body),
            None => http::not_found(),
        };
        tokio::spawn(listener.serve(Arc::new(answer), stop.clone()));

        let place = |name| folder.join(name).display().to_string();
        let port = ANY_PORT.to_string();
        let flags = [
            "--state",
            &place("witness"),
            "--name",
            "witness.example.org",
            "--listen",
            &port,
            "--log",
            &log_key,
        ];
        let witness = onlooker_witness::start(options(&flags)?).await?;
        let add_checkpoint = format!(
            "http://{}/add-checkpoint",
            witness.local_addr().context("no port")?
        )
        .parse()?;
        let witness_key = witness
            .witness()
            .verifier_keys()
            .first()
            .context("the witness has no key")?;
        files::write_atomic(
            &folder.join("policy"),
            format!("witness demo {witness_key}\nquorum demo\n").as_bytes(),
        )?;
        tokio::spawn(witness.run(stop.clone()));

        let state = place("monitor");
        let policy = place("policy");
        let mut flags = vec![
            "--log",
            &log_url,
            "--log-key",
            &log_key,
            "--state",
            &state,
            "--policy",
            &policy,
        ];
        flags.extend(["--name", "monitor.example.net"]);
        if serve {
            flags.extend(["--listen", &port]);
        }
        let monitor = options::<Options>(&flags)?.start().await?;
        Ok(Self {
            monitor,
            log,
            add_checkpoint,
            witnessed_size: 0,
            stop: stop.clone(),
        })
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock()
    }

    /// Sends the log's checkpoint to the witness, as a signer does.
    pub async fn ask_witness(&mut self) -> Result<Answer> {
        let request = self
            .log()
            .records
            .add_checkpoint(self.witnessed_size)
            .context("the log has shrunk")?;
        let client = Client::new(&ClientOptions::default())?;
        let (status, body) = client
            .post(&self.add_checkpoint, request, note::MAX_BYTES)
            .await?;
        let body = String::from_utf8(body.into())?;
        if status != StatusCode::OK {
            return Ok(Answer::Refused(format!(
                "{}: {}",
                status.as_u16(),
                body.trim_end()
            )));
        }
        self.log().records.cosignatures = body;
        self.witnessed_size = self.log.lock().size();
        Ok(Answer::Cosigned)
    }

    pub async fn cosigned_note(&mut self) -> Result<String> {
        match self.ask_witness().await? {
            Answer::Cosigned => Ok(self.log().records.note()),
            Answer::Refused(refusal) => {
                bail!("the witness refused a consistent checkpoint: {refusal}")
            }
        }
    }

    /// Has the monitor poll, and opens the report that it publishes as a verifier would.
    pub async fn poll(&self) -> Result<Report> {
        let monitor = self.monitor.monitor();
        monitor.once(&self.stop).await?;
        let signed = files::read_text(&monitor.live().public_folder().join(report::FILE_NAME))?;
        Ok(Report::open(signed.as_bytes(), monitor.vkey())?)
    }
}

/// A role's options from `flags` alone. The environment may name a real database or alert webhook.
fn options<T: clap::Args>(flags: &[&str]) -> Result<T> {
    let command =
        T::augment_args(clap::Command::new("demo")).mut_args(|flag| flag.env(Resettable::Reset));
    Ok(T::from_arg_matches(
        &command.no_binary_name(true).try_get_matches_from(flags)?,
    )?)
}
