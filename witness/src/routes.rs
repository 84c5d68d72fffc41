//! The public HTTP interface.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use onlooker_host::http::{
    self, Handler, HeaderValue, Method, Peer, Request, Response, StatusCode, header,
};
use onlooker_host::page;
use onlooker_tlog::Hash;

use crate::refusal::Refusal;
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
}

impl Route {
    /// The route, its label in metrics, and whether it takes POST.
    fn of(path: &str) -> Option<(Self, &'static str, bool)> {
        Some(match path {
            "/add-checkpoint" => (Self::AddCheckpoint, "add-checkpoint", true),
            "/sign-subtree" => (Self::SignSubtree, "sign-subtree", true),
            "/register" => (Self::Register, "register", true),
            "/" | "/about" => (Self::About, "about", false),
            _ => {
                let (hash, rest) = path.strip_prefix('/')?.split_once('/')?;
                match (Hash::from_hex(hash)?.0, rest) {
                    (id, "checkpoint") => (Self::Checkpoint(id), "checkpoint", false),
                    (id, "forks") => (Self::Forks(id), "forks", false),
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
                self.register(request.body(), client).await?;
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
            Route::About => page::respond(self.keyring.name(), &self.about()),
        })
    }

    fn refuse(&self, refusal: &Refusal) -> Response {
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
