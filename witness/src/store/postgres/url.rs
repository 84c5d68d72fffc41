//! `--database`: a connection URL in libpq's syntax.

use std::convert::Infallible;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::tls::TlsFiles;

/// May hold a password, so it is never shown. It is checked only when used, as clap would quote a bad value.
#[derive(Clone, PartialEq, Eq)]
pub struct DatabaseUrl(String);

impl FromStr for DatabaseUrl {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.trim().into()))
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DatabaseUrl(..)")
    }
}

impl DatabaseUrl {
    pub(super) fn parse(&self) -> Result<(Config, TlsFiles)> {
        let has_scheme = ["postgresql://", "postgres://"].iter().any(|scheme| self.0.starts_with(scheme));
        ensure!(has_scheme, "it does not begin with postgresql://");
        // A stray `@` would put the rest of the password into the host's name, and so into error messages.
        ensure!(self.0.matches('@').count() <= 1, "it has more than one `@`: write the others as %40");
        let (base, query) = self.0.split_once('?').unwrap_or((&self.0, ""));
        ensure!(!query.contains('@'), "it has an `@` after a `?`: write them as %40 and %3F");
        let (mut mode, mut files, mut others) = (None, TlsFiles::default(), Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').context("a parameter has no `=`")?;
            let path = || anyhow::Ok(Some(PathBuf::from(&*percent_decode_str(value).decode_utf8()?)));
            match name {
                "sslmode" => mode = Some(value),
                "sslrootcert" => files.roots = path()?.filter(|path| path != "system"),
                "sslcert" => files.certificate = path()?,
                "sslkey" => files.key = path()?,
                _ => others.push(parameter),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&")).parse()?;
        ensure!(!config.get_hosts().is_empty() || !config.get_hostaddrs().is_empty(), "it names no host");
        // Whoever can pose as the database can make the witness forget, so TLS is never optional or unverified.
        config.ssl_mode(match mode {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if is_local(&config) && files == TlsFiles::default() => SslMode::Disable,
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(other) => bail!("sslmode {other:?} is unknown: use verify-full or disable"),
        });
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_application_name().is_none() {
            config.application_name("onlooker");
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        Ok((config, files))
    }
}

fn is_local(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(Config, TlsFiles)> {
        DatabaseUrl(text.into()).parse()
    }

    #[test]
    fn tls_is_required_off_this_machine_unless_turned_off() {
        for (text, mode) in [
            ("postgresql://w@127.0.0.1/w", SslMode::Disable),
            ("postgres://w@[::1]:5433/w?sslmode=prefer", SslMode::Disable),
            ("postgresql:///w?host=/run/postgresql", SslMode::Disable),
            ("postgresql://w@localhost/w?sslrootcert=ca.pem", SslMode::Require),
            ("postgresql://w@localhost/w?sslmode=verify-full", SslMode::Require),
            ("postgresql://w@localhost/w?hostaddr=192.0.2.1", SslMode::Require),
            ("postgresql://w@localhost,db.example/w", SslMode::Require),
            ("postgresql://w@db.example/w?sslmode=prefer", SslMode::Require),
            ("postgresql://w@db.example/w?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(parse(text).unwrap().0.get_ssl_mode(), mode, "{text}");
        }
    }

    #[test]
    fn refusals_name_the_cause_and_never_the_password() {
        for (text, cause) in [
            ("mysql://w:hunter2@db.example/w", "postgresql://"),
            ("postgresql://w:a@hunter2@db.example/w", "%40"),
            ("postgresql://w:a?hunter2=b@db.example/w", "%3F"),
            ("postgresql://w:hunter2@db.example/w?sslmod=require", "sslmod"),
            ("postgresql://w:hunter2@db.example/w?sslmode=on", "verify-full"),
            ("postgresql://w:hunter2@db.example:port/w", "port"),
            ("postgresql:///w", "no host"),
        ] {
            let error = format!("{:#} {:?}", parse(text).unwrap_err(), DatabaseUrl(text.into()));
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
