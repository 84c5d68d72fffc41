//! `--database`: a connection URL in libpq's syntax.

use std::convert::Infallible;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};

const DEFAULT_PORT: u16 = 5432;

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

/// What a URL says.
#[derive(Debug)]
pub(super) struct Database {
    /// At least one, in the order to try them.
    pub hosts: Vec<Host>,
    /// All but the host and the port.
    pub config: Config,
    pub tls_files: TlsFiles,
}

#[derive(Debug)]
pub(super) struct Host {
    /// A name, an IP address, or the folder of a Unix socket.
    pub name: String,
    /// `hostaddr`: where to connect instead of looking `name` up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// `sslrootcert`, `sslcert` and `sslkey`.
#[derive(Debug, Default)]
pub(super) struct TlsFiles {
    /// Trusted instead of the system's roots, as in libpq.
    pub roots: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl DatabaseUrl {
    /// Reads the hosts and TLS itself, where tokio-postgres differs from libpq, and hands it the rest.
    pub(super) fn parse(&self) -> Result<Database> {
        let rest = ["postgresql://", "postgres://"]
            .iter()
            .find_map(|scheme| self.0.strip_prefix(scheme));
        let rest = rest.context("it does not begin with postgresql://")?;
        // A stray `@` would put the rest of the password into the host's name, and so into error messages.
        ensure!(
            rest.matches('@').count() <= 1,
            "it has more than one `@`: write the others as %40"
        );
        let (base, query) = rest.split_once('?').unwrap_or((rest, ""));
        ensure!(
            !query.contains('@'),
            "it has an `@` after a `?`: write them as %40 and %3F"
        );
        let (user, place) = base.split_at(base.find('@').map_or(0, |at| at + 1));
        let (authority, database) = place.split_once('/').unwrap_or((place, ""));
        let (mut names, mut ports): (Vec<_>, Vec<_>) =
            authority.split(',').map(name_and_port).unzip();

        let (mut addresses, mut mode, mut tls_files, mut others) =
            (Vec::new(), None, TlsFiles::default(), Vec::new());
        let mut has_tls_file = false;
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter
                .split_once('=')
                .context("a parameter has no `=`")?;
            let path = || decode(value).map(|path| Some(PathBuf::from(path)));
            let name = decode(name)?;
            has_tls_file |= matches!(&*name, "sslrootcert" | "sslcert" | "sslkey");
            match &*name {
                "host" => names = value.split(',').collect(),
                "port" => ports = value.split(',').collect(),
                "hostaddr" => addresses = value.split(',').collect(),
                "sslmode" => mode = Some(value),
                "sslrootcert" => tls_files.roots = path()?.filter(|path| path != "system"),
                "sslcert" => tls_files.certificate = path()?,
                "sslkey" => tls_files.key = path()?,
                "target_session_attrs" => {}
                _ => others.push(parameter),
            }
        }
        let hosts = hosts(&names, &addresses, &ports)?;
        let mut config: Config =
            format!("postgresql://{user}/{database}?{}", others.join("&")).parse()?;
        // Whoever can pose as the database can make the witness forget, so TLS is never optional or unverified.
        config.ssl_mode(match mode {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer")
                if hosts.iter().all(Host::is_local) && !has_tls_file =>
            {
                SslMode::Disable
            }
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => {
                SslMode::Require
            }
            Some(other) => bail!("sslmode {other:?} is unknown: use verify-full or disable"),
        });
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_application_name().is_none() {
            config.application_name("onlooker");
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        Ok(Database {
            hosts,
            config,
            tls_files,
        })
    }
}

fn decode(text: &str) -> Result<String> {
    Ok(percent_decode_str(text)
        .decode_utf8()
        .context("a %-escape is not UTF-8")?
        .into())
}

fn name_and_port(host: &str) -> (&str, &str) {
    let (name, port) = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .unwrap_or((host, ""));
    (name.trim_matches(['[', ']']), port)
}

/// One port serves every host.
fn hosts(names: &[&str], addresses: &[&str], ports: &[&str]) -> Result<Vec<Host>> {
    let names = if names == [""] { addresses } else { names };
    ensure!(
        !names.is_empty() && !names.contains(&""),
        "it names no host, or an empty one"
    );
    ensure!(
        [0, names.len()].contains(&addresses.len()),
        "hostaddr needs one address for each host"
    );
    ensure!(
        [1, names.len()].contains(&ports.len()),
        "it needs one port, or one for each host"
    );
    let host = |(at, (name, port)): (usize, (&&str, &&str))| {
        let address = addresses.get(at).map(|address| {
            decode(address)?
                .parse()
                .context("hostaddr is no IP address")
        });
        let port = if port.is_empty() {
            DEFAULT_PORT
        } else {
            port.parse().context("a port is not 0 to 65535")?
        };
        Ok(Host {
            name: decode(name)?,
            address: address.transpose()?,
            port,
        })
    };
    names
        .iter()
        .zip(ports.iter().cycle())
        .enumerate()
        .map(host)
        .collect()
}

impl Host {
    pub(super) fn is_local(&self) -> bool {
        match self.address.or_else(|| self.name.parse().ok()) {
            Some(address) => address.is_loopback(),
            None => self.name.eq_ignore_ascii_case("localhost") || self.name.starts_with('/'),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Database> {
        DatabaseUrl(text.into()).parse()
    }

    #[test]
    fn hosts_and_ports_are_read_as_libpq_reads_them() {
        for (text, expected) in [
            (
                "postgresql://w:a/b@one,two:6432,[::1],[::1]:1/w",
                "one 5432, two 6432, ::1 5432, ::1 1",
            ),
            ("postgresql://w@one,two/w?port=6432", "one 6432, two 6432"),
            (
                "postgresql://ignored/w?host=one,two&port=1,2&target_session_attrs=primary",
                "one 1, two 2",
            ),
            (
                "postgresql://w@:5433/w?host=/run/postgresql",
                "/run/postgresql 5433",
            ),
            ("postgresql://%2Frun%2Fpostgresql/w", "/run/postgresql 5432"),
            ("postgresql:///w?hostaddr=192.0.2.1", "192.0.2.1 5432"),
        ] {
            let Database { hosts, config, .. } = parse(text).unwrap();
            let hosts: Vec<_> = hosts
                .iter()
                .map(|host| format!("{} {}", host.name, host.port))
                .collect();
            assert_eq!(
                (hosts.join(", ").as_str(), config.get_dbname()),
                (expected, Some("w")),
                "{text}"
            );
        }
    }

    #[test]
    fn tls_is_required_off_this_machine_unless_turned_off() {
        for (text, mode) in [
            ("postgresql://w@127.0.0.1/w", SslMode::Disable),
            ("postgres://w@[::1]:5433/w?sslmode=prefer", SslMode::Disable),
            ("postgresql:///w?host=/run/postgresql", SslMode::Disable),
            (
                "postgresql://w@localhost/w?sslrootcert=ca.pem",
                SslMode::Require,
            ),
            (
                "postgresql://w@localhost/w?sslrootcert=system",
                SslMode::Require,
            ),
            (
                "postgresql://w@localhost/w?sslmode=verify-full",
                SslMode::Require,
            ),
            (
                "postgresql://w@localhost/w?hostaddr=192.0.2.1",
                SslMode::Require,
            ),
            (
                "postgresql://w@localhost/w?h%6fst=db.example",
                SslMode::Require,
            ),
            ("postgresql://w@localhost,db.example/w", SslMode::Require),
            (
                "postgresql://w@db.example/w?sslmode=prefer",
                SslMode::Require,
            ),
            (
                "postgresql://w@db.example/w?sslmode=disable",
                SslMode::Disable,
            ),
        ] {
            assert_eq!(parse(text).unwrap().config.get_ssl_mode(), mode, "{text}");
        }
    }

    #[test]
    fn refusals_name_the_cause_and_never_the_password() {
        for (text, cause) in [
            ("mysql://w:hunter2@db.example/w", "postgresql://"),
            ("postgresql://w:a@hunter2@db.example/w", "%40"),
            ("postgresql://w:a?hunter2=b@db.example/w", "%3F"),
            (
                "postgresql://w:hunter2@db.example/w?sslmod=require",
                "sslmod",
            ),
            (
                "postgresql://w:hunter2@db.example/w?sslmode=on",
                "verify-full",
            ),
            ("postgresql://w:hunter2@db.example:port/w", "port"),
            ("postgresql://w:hunter2/w", "port"),
            (
                "postgresql://w:hunter2@a,b/w?port=1,2,3",
                "one for each host",
            ),
            ("postgresql:///w", "no host"),
        ] {
            let error = format!(
                "{:#} {:?}",
                parse(text).unwrap_err(),
                DatabaseUrl(text.into())
            );
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
