//! `--database`: a connection URL in libpq's syntax.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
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
    pub tls: TlsOptions,
    pub passfile: Option<PathBuf>,
}

#[derive(Debug)]
pub(super) struct Host {
    /// A name, an IP address, or the folder of a Unix socket.
    pub name: String,
    /// `hostaddr`: where to connect instead of looking `name` up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

#[derive(Debug)]
pub(super) struct TlsOptions {
    /// `sslrootcert`: trusted instead of the system's roots, as in libpq.
    pub roots: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Off for `sslmode=verify-ca`.
    pub checks_name: bool,
    /// `sslsni`.
    pub sends_name: bool,
    /// The N of TLSv1.N.
    pub oldest_minor: u8,
    pub newest_minor: u8,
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

        let mut parameters = Parameters::parse(query)?;
        if let Some(given) = parameters.take("host") {
            names = given.split(',').collect();
        }
        if let Some(given) = parameters.take("port") {
            ports = given.split(',').collect();
        }
        let addresses = parameters.take("hostaddr");
        let addresses: Vec<_> = addresses.iter().flat_map(|it| it.split(',')).collect();
        let hosts = hosts(&names, &addresses, &ports)?;
        let mode = parameters.take("sslmode");
        let roots = parameters.take_path("sslrootcert")?;
        let tls = TlsOptions {
            roots: roots.clone().filter(|path| path != "system"),
            certificate: parameters.take_path("sslcert")?,
            key: parameters.take_path("sslkey")?,
            checks_name: mode != Some("verify-ca"),
            sends_name: parameters.take("sslsni") != Some("0"),
            oldest_minor: parameters
                .take_tls_minor("ssl_min_protocol_version")?
                .unwrap_or(2),
            newest_minor: parameters
                .take_tls_minor("ssl_max_protocol_version")?
                .unwrap_or(3),
        };
        let has_tls_file = roots.is_some() || tls.certificate.is_some() || tls.key.is_some();
        let passfile = parameters.take_path("passfile")?;
        let fallback_name = parameters.take("fallback_application_name");
        let mut config: Config =
            format!("postgresql://{user}/{database}?{}", parameters.rest()?).parse()?;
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
            config.application_name(decode(fallback_name.unwrap_or("onlooker"))?);
        }
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
            && !password.is_empty()
        {
            config.password(password);
        }
        Ok(Database {
            hosts,
            config,
            tls,
            passfile,
        })
    }
}

/// The query's parameters by name, with their values not yet decoded.
struct Parameters<'a>(BTreeMap<String, &'a str>);

impl<'a> Parameters<'a> {
    /// As in libpq, the last of a name counts.
    fn parse(query: &'a str) -> Result<Self> {
        let parameter = |text: &'a str| {
            let (name, value) = text.split_once('=').context("a parameter has no `=`")?;
            Ok((decode(name)?, value))
        };
        let parameters = query.split('&').filter(|text| !text.is_empty());
        Ok(Self(parameters.map(parameter).collect::<Result<_>>()?))
    }

    /// An empty value is none.
    fn take(&mut self, name: &str) -> Option<&'a str> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    fn take_path(&mut self, name: &str) -> Result<Option<PathBuf>> {
        Ok(self.take(name).map(decode).transpose()?.map(PathBuf::from))
    }

    fn take_tls_minor(&mut self, name: &str) -> Result<Option<u8>> {
        let minor = |value: &str| {
            let mut versions = (0..).zip(["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]);
            let found = versions.find(|(_, version)| version.eq_ignore_ascii_case(value));
            Ok(found
                .with_context(|| format!("{name} must be TLSv1.2 or TLSv1.3"))?
                .0)
        };
        self.take(name).map(minor).transpose()
    }

    /// A query of what is left, in tokio-postgres's terms. A protection that we cannot give is refused, never dropped.
    fn rest(self) -> Result<String> {
        let mut kept = Vec::new();
        for (name, value) in &self.0 {
            let name = match (name.as_str(), *value) {
                (_, "")
                | ("client_encoding" | "sslcompression" | "target_session_attrs", _)
                | ("gssdelegation" | "gsslib" | "krbsrvname", _)
                | ("gssencmode", "disable" | "prefer")
                | ("sslcertmode", "allow") => continue,
                ("keepalives_count", _) => "keepalives_retries",
                ("gssencmode", _) => {
                    bail!("GSSAPI is not supported: give gssencmode=disable, and use TLS")
                }
                ("service", _) => {
                    bail!("service files are not read: put the service's settings in the URL")
                }
                ("sslpassword", _) => {
                    bail!("sslpassword is not supported: decrypt the key with `openssl pkey`")
                }
                ("sslcrl" | "sslcrldir", _) => bail!(
                    "{name} is not supported: leave it out, and put only the server's own certificate in sslrootcert"
                ),
                ("require_auth", _) => {
                    bail!("require_auth is not supported: channel_binding=require demands SCRAM")
                }
                ("requiressl" | "ssl", _) => bail!("{name} is not supported: give sslmode"),
                ("replication" | "requirepeer" | "sslcertmode", _) => {
                    bail!("{name} is not supported: leave it out")
                }
                (name, _) => name,
            };
            kept.push(format!(
                "{}={value}",
                utf8_percent_encode(name, NON_ALPHANUMERIC)
            ));
        }
        Ok(kept.join("&"))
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
            ("postgresql://db/w?sslpassword=hunter2", "openssl pkey"),
            ("postgresql://db/w?gssencmode=require", "use TLS"),
            ("postgresql://db/w?sslcrl=root.crl", "sslrootcert"),
            ("postgresql://db/w?ssl_min_protocol_version=1.2", "TLSv1.2"),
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
