//! The real monitor in the test's own process, on a clock and a network that the test controls.
//!
//! Time passes only when everything waits, and then at once. So years take no time, and a run can be repeated exactly.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Parser;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use onlooker_host::client::FetchError;
use onlooker_monitor::status::Status;
use onlooker_monitor::{Body, Environment, Monitor, Network, Options, Outcome, Reply, WallClock};
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::monitor::{Watch, check_for_secrets};
use super::server::Files;

pub const MINUTE: u64 = 60;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;

/// What the monitor asks of any server.
pub struct Request<'a> {
    pub host: &'a str,
    /// It has no first slash.
    pub path: &'a str,
    /// The body of a POST.
    pub posted: Option<&'a str>,
    /// The true time since 1970.
    pub time: Duration,
}

pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
    pub retry_after: Option<Duration>,
    /// How long it takes to arrive.
    pub delay: Duration,
}

impl Response {
    pub fn status(status: u16) -> Self {
        Self::with(status, "")
    }

    pub fn with(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            body: body.into(),
            retry_after: None,
            delay: Duration::ZERO,
        }
    }

    /// 200 with the file, or 404.
    pub fn file(content: Option<Vec<u8>>) -> Self {
        content.map_or(Self::status(404), |body| Self::with(200, body))
    }

    fn refusal(&self) -> FetchError {
        FetchError::Status {
            status: self.status.try_into().unwrap(),
            retry_after: self.retry_after,
            lacks_contact: false,
        }
    }

    pub fn too_many_requests(retry_after: Option<Duration>) -> Self {
        Self {
            retry_after,
            ..Self::status(429)
        }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

type Route = Box<dyn FnMut(&Request<'_>) -> Response + Send>;

/// The monitor's clock and network.
struct Surroundings {
    started: Instant,
    /// The true time at `started`, in Unix seconds.
    started_at: u64,
    clock_error_s: Mutex<i64>,
    route: Mutex<Route>,
}

impl Surroundings {
    fn true_time(&self) -> Duration {
        Duration::from_secs(self.started_at) + self.started.elapsed()
    }

    async fn exchange(
        &self,
        url: &Url,
        posted: Option<&str>,
        limit: usize,
    ) -> Result<Response, FetchError> {
        let response = self.route.lock().unwrap()(&Request {
            host: url.host_str().unwrap(),
            path: &url.path()[1..],
            posted,
            time: self.true_time(),
        });
        if !response.delay.is_zero() {
            sleep(response.delay).await;
        }
        if response.body.len() > limit {
            return Err(FetchError::TooLarge(limit));
        }
        Ok(response)
    }
}

impl WallClock for Surroundings {
    fn since_epoch(&self) -> Duration {
        let error = *self.clock_error_s.lock().unwrap();
        Duration::from_secs(self.started_at.saturating_add_signed(error)) + self.started.elapsed()
    }
}

impl Network for Surroundings {
    fn get<'a>(&'a self, url: &'a Url, limit: usize) -> BoxFuture<'a, Result<Body, FetchError>> {
        Box::pin(async move {
            let response = self.exchange(url, None, limit).await?;
            if response.status != 200 {
                return Err(response.refusal());
            }
            Ok(stream::iter([Ok(response.body.into())]).boxed())
        })
    }

    fn post<'a>(
        &'a self,
        url: &'a Url,
        text: String,
        limit: usize,
    ) -> BoxFuture<'a, Result<Reply, FetchError>> {
        Box::pin(async move {
            let response = self.exchange(url, Some(&text), limit).await?;
            if response.status == 429 || response.retry_after.is_some() {
                return Err(response.refusal());
            }
            Ok(Reply {
                status: response.status,
                body: response.body.into(),
            })
        })
    }
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

/// What monitors run on. Every server answers 404 until it is told otherwise.
pub struct Machine {
    runtime: Runtime,
    surroundings: Arc<Surroundings>,
}

impl Machine {
    /// `now` is in Unix seconds.
    pub fn at(now: u64) -> Self {
        let logging = tracing_subscriber::fmt().with_writer(|| Journal);
        // Only the first machine of a process sets it.
        let _ = logging.without_time().with_ansi(false).try_init();
        take_journal();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let surroundings = Arc::new(Surroundings {
            started: runtime.block_on(async { Instant::now() }),
            started_at: now,
            clock_error_s: Mutex::new(0),
            route: Mutex::new(Box::new(|_| Response::status(404))),
        });
        Self {
            runtime,
            surroundings,
        }
    }

    /// The true time, in Unix seconds.
    pub fn now(&self) -> u64 {
        let _paused = self.runtime.enter();
        self.surroundings.true_time().as_secs()
    }

    pub fn wait(&self, seconds: u64) {
        self.block_on(async { tokio::time::advance(Duration::from_secs(seconds)).await });
    }

    /// Puts the monitor's clock ahead of the true time, or behind it.
    pub fn set_clock_error(&self, seconds: i64) {
        *self.surroundings.clock_error_s.lock().unwrap() = seconds;
    }

    pub fn answer(&self, route: impl FnMut(&Request<'_>) -> Response + Send + 'static) {
        *self.surroundings.route.lock().unwrap() = Box::new(route);
    }

    pub fn serve(&self, files: &impl Files) {
        self.serve_after(files, |_| Duration::ZERO);
    }

    /// Serves a copy of `files`, each after the `delay` for its path.
    pub fn serve_after(
        &self,
        files: &impl Files,
        delay: impl Fn(&str) -> Duration + Send + 'static,
    ) {
        let files = files.clone();
        self.answer(move |request| {
            Response::file(files.file(request.path)).after(delay(request.path))
        });
    }

    /// Answers 404 for every path that begins with `prefix`.
    pub fn withhold(&self, files: &impl Files, prefix: &'static str) {
        let files = files.clone();
        self.answer(move |Request { path, .. }| {
            Response::file(files.file(path).filter(|_| !path.starts_with(prefix)))
        });
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn environment(&self) -> Environment {
        Environment {
            clock: self.surroundings.clone(),
            network: Some(self.surroundings.clone()),
        }
    }

    /// Starts a monitor with the flags of `onlooker monitor`. Dropping it is like a kill.
    pub fn open(
        &self,
        flags: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    ) -> anyhow::Result<Monitor> {
        let Flags { options } = Flags::try_parse_from(flags)?;
        self.block_on(options.open(self.environment()))
    }

    pub fn poll(&self, monitor: &Monitor) -> Outcome {
        self.block_on(monitor.once(&CancellationToken::new()))
            .unwrap()
    }

    /// Lets `monitor` poll on its own schedule until `condition` holds. That must be within an hour.
    #[track_caller]
    pub fn run_until(&self, monitor: &Monitor, condition: impl Fn(&Status) -> bool) -> Status {
        let stop = CancellationToken::new();
        let watching = async {
            let started = Instant::now();
            while !condition(&monitor.live().status()) && started.elapsed().as_secs() < HOUR {
                sleep(Duration::from_millis(500)).await;
            }
            stop.cancel();
        };
        self.block_on(async { tokio::join!(monitor.run(stop.clone()), watching) });
        let status = monitor.live().status();
        assert!(condition(&status), "after an hour: {status:#?}");
        status
    }
}

thread_local! {
    static JOURNAL: RefCell<Vec<u8>> = RefCell::default();
}

/// Keeps the log lines of each test's thread apart.
struct Journal;

impl io::Write for Journal {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        JOURNAL.with_borrow_mut(|journal| journal.write(line))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What this thread's monitors have logged since the last call.
pub fn take_journal() -> String {
    String::from_utf8(JOURNAL.take()).unwrap()
}

/// The lines of a journal that stand for alerts. Every alert is logged, even with nowhere to send it.
pub fn alerts_in(journal: &str) -> Vec<&str> {
    let alerts = journal.lines().map(|line| line.split_once("::alerts: "));
    alerts.flatten().map(|(_, alert)| alert).collect()
}

/// A [`Watch`] whose monitor runs on a [`Machine`], which starts at today's time.
pub struct InProcess {
    pub watch: Watch,
    pub machine: Machine,
}

impl InProcess {
    /// Serves `files`, and has not polled yet.
    pub fn new(watch: Watch, files: &impl Files) -> Self {
        let machine = Machine::at(onlooker_host::time::now());
        machine.serve(files);
        Self { watch, machine }
    }

    pub fn open(&self) -> Monitor {
        let command = self.watch.command(&[]);
        self.machine.open(command.get_args().skip(1)).unwrap()
    }

    /// Like a run with `--once`, which must end with the exit `code`. Gives what it logged.
    #[track_caller]
    pub fn poll(&self, code: usize) -> String {
        let outcome = self.machine.poll(&self.open());
        let journal = take_journal();
        let expected = [Outcome::Clean, Outcome::Conflicts, Outcome::Unfinished][code];
        assert_eq!(outcome, expected, "{journal}");
        self.check_published(&self.statement());
        check_for_secrets(journal.as_bytes(), "the log lines");
        journal
    }

    /// Serves `files`, and polls.
    #[track_caller]
    pub fn see(&self, files: &impl Files, code: usize) -> String {
        self.machine.serve(files);
        self.poll(code)
    }
}

impl Deref for InProcess {
    type Target = Watch;

    fn deref(&self) -> &Watch {
        &self.watch
    }
}
