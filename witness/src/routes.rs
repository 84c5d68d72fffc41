//! The public HTTP interface.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use onlooker_host::http::{
    self, Handler, HeaderValue, Method, Peer, Request, Response, StatusCode, header,
};
use onlooker_host::time;
use onlooker_tlog::Hash;

use crate::log::log_id;
use crate::refusal::Refusal;
use crate::request::{self, Registration};
use crate::store::{Incidents, LogId};
use crate::{Witness, incident};

const RETRY_UNAVAILABLE: Duration = Duration::from_secs(1);
const LOG_OUTAGE_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Route {
    AddCheckpoint,
    SignSubtree,
    Register,
    Checkpoint(LogId),
    Forks(LogId),
    About,
    Logs,
    Log(LogId),
}

impl Route {
    /// The route, its label in metrics, and whether it takes POST.
    fn of(path: &str) -> Option<(Self, &'static str, bool)> {
        Some(match path {
            "/add-checkpoint" => (Self::AddCheckpoint, "add-checkpoint", true),
            "/sign-subtree" => (Self::SignSubtree, "sign-subtree", true),
            "/register" => (Self::Register, "register", true),
            "/" | "/about" => (Self::About, "about", false),
            "/logs" => (Self::Logs, "logs", false),
            _ => {
                let (hash, rest) = path.strip_prefix('/')?.split_once('/')?;
                match (Hash::from_hex(hash)?.0, rest) {
                    (id, "checkpoint") => (Self::Checkpoint(id), "checkpoint", false),
                    (id, "forks") => (Self::Forks(id), "forks", false),
                    (id, "") => (Self::Log(id), "log", false),
                    _ => return None,
                }
            }
        })
    }
}

impl Handler for Witness {
    async fn handle(&self, request: Request) -> Response {
        let Some((route, label, is_post)) = Route::of(request.uri().path()) else {
            return http::not_found();
        };
        let response = match is_post {
            true if request.method() != Method::POST => http::method_not_allowed("POST"),
            false if !http::is_read(&request) => http::method_not_allowed("GET, HEAD"),
            _ => self
                .answer(route, &request)
                .await
                .unwrap_or_else(|refusal| self.refuse(&refusal)),
        };
        self.metrics.count_request(label, response.status());
        response
    }
}

impl Witness {
    async fn answer(&self, route: Route, request: &Request) -> Result<Response, Refusal> {
        self.check_sound()?;
        Ok(match route {
            Route::AddCheckpoint => {
                let started = Instant::now();
                let outcome = self.add_checkpoint(request.body()).await;
                self.metrics
                    .add_checkpoint_seconds
                    .observe(started.elapsed().as_secs_f64());
                if let Err(refusal) = &outcome {
                    self.note_refused_checkpoint(request.body(), refusal).await;
                }
                http::text(StatusCode::OK, outcome?.into_lines())
            }
            Route::SignSubtree if !self.keyring.signs_subtrees() => http::not_found(),
            Route::SignSubtree => {
                http::text(StatusCode::OK, self.sign_subtree(request.body()).await?)
            }
            Route::Register => {
                let client = request
                    .extensions()
                    .get()
                    .map_or(Ipv4Addr::UNSPECIFIED.into(), |&Peer(address)| address);
                // Boxed, so that every checkpoint does not allocate and copy room for this larger state.
                Box::pin(self.register(request.body(), client))
                    .await
                    .inspect_err(|refusal| {
                        if let Some(origin) = Registration::claimed_origin(request.body()) {
                            self.unknown_refused.log(
                                "a registration",
                                &origin,
                                refusal,
                                time::now(),
                            );
                        }
                    })?;
                http::text(StatusCode::OK, "registered\n")
            }
            Route::Checkpoint(id) => uncached(
                match self
                    .read(id)
                    .await?
                    .as_ref()
                    .and_then(|known| known.log.cosigned_note())
                {
                    Some(note) => http::text(StatusCode::OK, note.to_owned()),
                    None => http::text(
                        StatusCode::NOT_FOUND,
                        "this witness has cosigned no checkpoint of the log\n",
                    ),
                },
            ),
            Route::Forks(id) => {
                let mut forks = Vec::new();
                let collect = |fork| {
                    forks.push(fork);
                    Ok(())
                };
                incident::each_fork(&*self.store, Incidents::Of(id), collect).await?;
                uncached(http::json(
                    StatusCode::OK,
                    serde_json::to_vec(&forks).map_err(anyhow::Error::from)?,
                ))
            }
            Route::About => self.about_page(request).await,
            Route::Logs => self.logs_page(request),
            Route::Log(id) => self.log_page(id, request).await?,
        })
    }

    /// Logs the refusal and remembers it, with no write to the store.
    async fn note_refused_checkpoint(&self, body: &[u8], refusal: &Refusal) {
        let Some(origin) = request::claimed_origin(body) else {
            return;
        };
        let id = log_id(origin);
        let known = match self.cache.get(&id) {
            _ if matches!(refusal, Refusal::UnknownLog) => None,
            // A malformed request is refused before its log is read.
            None if matches!(refusal, Refusal::Malformed(_)) => self.read(id).await.ok().flatten(),
            cached => cached,
        };
        let now = time::now();
        let lines = match known {
            Some(known) => {
                self.refusals.record(&known.log, refusal, now);
                &self.known_refused
            }
            None => &self.unknown_refused,
        };
        lines.log("a checkpoint", origin, refusal, now);
    }

    /// The one log that `request` is about, if there is one.
    pub(crate) async fn origin_asked_about(
        &self,
        request: &Request,
    ) -> anyhow::Result<Option<String>> {
        Ok(
            match Route::of(request.uri().path()).map(|(route, ..)| route) {
                Some(Route::AddCheckpoint | Route::SignSubtree) => {
                    request::claimed_origin(request.body()).map(Into::into)
                }
                Some(Route::Register) => Registration::claimed_origin(request.body()),
                Some(Route::Checkpoint(id) | Route::Forks(id) | Route::Log(id)) => {
                    self.read(id).await?.map(|known| known.log.origin.clone())
                }
                Some(Route::About | Route::Logs) | None => None,
            },
        )
    }

    pub(crate) fn refuse(&self, refusal: &Refusal) -> Response {
        let content_type = match refusal {
            Refusal::Conflict(_) => "text/x.tlog.size",
            _ => "text/plain; charset=utf-8",
        };
        let mut response = http::reply(refusal.status(), content_type, format!("{refusal}\n"));
        let wait = match refusal {
            Refusal::OverQuota(wait) => *wait,
            Refusal::Signer(cause) => {
                self.metrics.signer_errors.inc();
                self.log_outage(cause)
            }
            Refusal::Store(cause) => {
                self.metrics.store_errors.inc();
                self.log_outage(cause)
            }
            _ => return response,
        };
        let seconds = wait
            .as_secs()
            .saturating_add((wait.subsec_nanos() > 0).into());
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, seconds.into());
        response
    }

    /// Says why requests get 503, but not once for each. Gives the time after which to try again.
    pub(crate) fn log_outage(&self, cause: &dyn std::fmt::Display) -> Duration {
        let mut logged = self.outage_logged.lock();
        if logged.is_none_or(|at| at.elapsed() >= LOG_OUTAGE_EVERY) {
            *logged = Some(Instant::now());
            tracing::error!("answering 503: {cause:#}");
        }
        RETRY_UNAVAILABLE
    }
}

fn uncached(mut response: Response) -> Response {
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}
