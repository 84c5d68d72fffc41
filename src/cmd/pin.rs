//! `onlooker pin`: adds keys to a trust config, and asks what only its owner can know.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use onlooker_evidence::trust::Class;
use onlooker_host::client::{Client, ClientOptions, parse_url, redact};
use onlooker_host::text::printable;
use onlooker_host::time::parse_duration;
use onlooker_tlog::VerifierKey;

use super::output::print_lines;
use crate::auditor::pin::{Config, Role, fetch_keys, read_issuer, read_keys};

const CLASSES: &str = "public (anyone's service), customer (you, or the customer whose records these are), \
                       tracekit (Tracekit's makers), or operator (whoever runs the log). The log's own operator is not \
                       independent: its witness never earns `witnessed`, and its monitor, even as a sidecar, never \
                       earns `+monitored`";

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("changes").required(true).multiple(true),
    after_help = "A SOURCE is a vkey, a file of vkeys, the party's folder, or its URL. A key from a URL is shown, and \
                  is pinned only once you confirm it.\n\n\
                  Example: onlooker pin --log log.vkey --witness witness.vkey --monitor monitor.vkey --class customer"
)]
pub struct Args {
    /// The trust config to make or extend
    #[arg(long, value_name = "FILE", default_value = "trust.json")]
    trust: PathBuf,
    /// A Tracekit log
    #[arg(long, value_name = "SOURCE", group = "changes")]
    log: Vec<String>,
    /// A witness
    #[arg(long, value_name = "SOURCE", group = "changes")]
    witness: Vec<String>,
    /// A monitor
    #[arg(long, value_name = "SOURCE", group = "changes")]
    monitor: Vec<String>,
    /// An issuer of record keys: what `tracekit issuer vkey` prints, or a file of that
    #[arg(long, value_name = "JSON|FILE", group = "changes")]
    issuer: Vec<String>,
    #[arg(long, value_parser = parse_class, help = format!("Who runs these witnesses and monitors: {CLASSES}"))]
    class: Option<Class>,
    /// How many witnesses must cosign a checkpoint [default: 1, once a witness is pinned]
    #[arg(long, value_name = "N", group = "changes")]
    required: Option<usize>,
    /// For how long a poll of these monitors vouches for the log [default: 1h]
    #[arg(long, value_name = "D", value_parser = parse_max_age, requires = "monitor")]
    max_age: Option<Duration>,
    #[command(flatten)]
    client: ClientOptions,
}

fn parse_class(text: &str) -> Result<Class, &'static str> {
    Class::try_from(text.to_owned())
        .map_err(|_| "a class is public, customer, tracekit or operator")
}

fn parse_max_age(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|age| age.as_secs() > 0)
        .ok_or("it must be at least one second".into())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut config = Config::open(&args.trust)?;
    let mut lines = Vec::new();
    for (role, sources) in [
        (Role::Log, &args.log),
        (Role::Witness, &args.witness),
        (Role::Monitor, &args.monitor),
    ] {
        for source in sources {
            let keys = find_keys(role, source, &args.client)
                .await
                .with_context(|| format!("--{role}"))?;
            lines.extend(add(&mut config, role, &keys, &args)?);
        }
    }
    for source in &args.issuer {
        let issuer = read_issuer(source).context("--issuer")?;
        config.add_issuer(&issuer)?;
        lines.push(format!(
            "Pinned the issuer {}. Each record key now needs a certificate.",
            label(&issuer.vkey)
        ));
    }
    if let Some(count) = args.required {
        config.require(count)?;
    }
    config.save()?;
    lines.push(format!(
        "{} pins {} log key(s), {} witness(es) of which {} must cosign, and {} monitor(s).",
        args.trust.display(),
        config.items("logs").len(),
        config.witness_count(),
        config.required(),
        config.items("monitors").len()
    ));
    if config.items("logs").is_empty() && !config.is_for_sealedrun() {
        lines.push("It pins no log yet: add one with --log before you verify a bundle.".into());
    }
    print_lines(lines)?;
    Ok(ExitCode::SUCCESS)
}

/// Pins the keys of one party, and says so.
fn add(config: &mut Config, role: Role, keys: &[VerifierKey], args: &Args) -> Result<Vec<String>> {
    let labels = keys.iter().map(label).collect::<Vec<_>>().join(", ");
    if role == Role::Log {
        keys.iter().try_for_each(|key| config.add_log(key))?;
        return Ok(vec![format!("Pinned the log {labels}.")]);
    }
    let class = args.class.map_or_else(|| ask_class(role, &labels), Ok)?;
    let level = if role == Role::Witness {
        keys.iter()
            .try_for_each(|key| config.add_witness(key, class))?;
        "witnessed"
    } else {
        let max_age = args.max_age.map(|age| age.as_secs());
        keys.iter()
            .try_for_each(|key| config.add_monitor(key, class, max_age))?;
        "+monitored"
    };
    let mut lines = vec![format!("Pinned the {role} {labels} as {class}.")];
    if role == Role::Witness && keys.iter().skip(1).any(|key| key.name() == keys[0].name()) {
        lines.push("Keys with one name count as one witness. Tracekit 1.8's own verifier takes only one for each name.".into());
    }
    if !class.is_independent() {
        lines.push(format!(
            "The log's own operator is not independent, so this {role} never earns `{level}`."
        ));
    }
    Ok(lines)
}

/// A key's name and ID, which is how its vkey begins.
fn label(key: &VerifierKey) -> String {
    format!("{}+{:08x}", key.name(), u32::from_be_bytes(key.id()))
}

async fn find_keys(role: Role, source: &str, options: &ClientOptions) -> Result<Vec<VerifierKey>> {
    // A key's name may look like a URL, so a key is tried first.
    if !source.contains("://") || source.parse::<VerifierKey>().is_ok() {
        return read_keys(role, source);
    }
    let url = parse_url(source).map_err(|error| anyhow!(error))?;
    let keys = fetch_keys(role, url.clone(), &Client::new(options)?).await?;
    eprintln!("{} claims this for the {role}:", printable(&redact(&url)));
    keys.iter()
        .for_each(|key| eprintln!("  {}", printable(&key.to_string())));
    eprintln!(
        "Whoever controls that address chose it. Compare it with what the {role}'s owner gave you by another channel."
    );
    ensure!(
        io::stdin().is_terminal(),
        "nothing was pinned; if the key is right, give the key itself in place of the URL"
    );
    ensure!(
        ask("Is it the same? Type yes to pin it:")?.eq_ignore_ascii_case("yes"),
        "nothing was pinned"
    );
    Ok(keys)
}

fn ask_class(role: Role, labels: &str) -> Result<Class> {
    ensure!(
        io::stdin().is_terminal(),
        "give --class, to say who runs the {role}: {CLASSES}"
    );
    eprintln!(
        "Who runs the {role} {}? It is {CLASSES}.",
        printable(labels)
    );
    parse_class(&ask("Class:")?).map_err(|error| anyhow!("nothing was pinned: {error}"))
}

fn ask(question: &str) -> Result<String> {
    eprint!("{question} ");
    let mut answer = String::new();
    io::stdin()
        .read_line(&mut answer)
        .context("cannot read the answer")?;
    Ok(answer.trim().into())
}
