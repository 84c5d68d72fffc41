//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use onlooker_host::files;
use tokio_postgres::Config;
use zeroize::Zeroizing;

use super::url::Host;

#[derive(Default)]
pub(super) struct PasswordFile(Zeroizing<String>);

impl PasswordFile {
    /// The file that `passfile` or `$PGPASSFILE` names, or else `~/.pgpass` if it can be read.
    pub(super) fn read(passfile: Option<&Path>) -> Result<Self> {
        let from_environment = env::var_os("PGPASSFILE").filter(|path| !path.is_empty());
        let named = passfile
            .map(PathBuf::from)
            .or(from_environment.map(PathBuf::from));
        let text = match named {
            Some(path) => files::read_text(&path)?,
            None => env::home_dir()
                .and_then(|home| files::read_text(&home.join(".pgpass")).ok())
                .unwrap_or_default(),
        };
        Ok(Self(text.into()))
    }

    /// The password on the first line that matches.
    pub(super) fn password(&self, host: &Host, config: &Config) -> Option<String> {
        let login = env::var("USER").unwrap_or_default();
        let user = config.get_user().unwrap_or(&login);
        let database = config.get_dbname().unwrap_or(user);
        let port = host.port.to_string();
        let fits = |field: &str, value: &str| field == "*" || field == value;
        let is_socket = host.name.starts_with('/');
        let lines = self.0.lines().filter(|line| !line.starts_with('#'));
        lines.map(fields).find_map(|fields| match &fields[..] {
            [its_host, its_port, its_database, its_user, password, ..]
                if (fits(its_host, &host.name) || is_socket && its_host == "localhost")
                    && fits(its_port, &port)
                    && fits(its_database, database)
                    && fits(its_user, user) =>
            {
                Some(password.clone())
            }
            _ => None,
        })
    }
}

/// A backslash makes the next character plain. Spaces at the end are part of the password.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.trim_start().chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_counts_however_the_file_was_saved() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}db:5432:w:other:no\r\n\r\n#db:*:*:*:no\r\n  db:5432:w:w:a\\:b\\\\\r\nshort\r\n\
            \\:\\:1:*:*:w:six\r\nlocalhost:5432:*:*:local\r\ndb:*:*:*:later";
        std::fs::write(&file, text).unwrap();
        let file = PasswordFile::read(Some(file.path())).unwrap();
        for (name, port, expected) in [
            ("db", 5432, Some("a:b\\")),
            ("db", 1, Some("later")),
            ("::1", 1, Some("six")),
            ("/run/postgresql", 5432, Some("local")),
            ("elsewhere", 5432, None),
        ] {
            let host = Host {
                name: name.into(),
                address: None,
                port,
            };
            let password = file.password(&host, Config::new().user("w"));
            assert_eq!(password.as_deref(), expected, "{name}");
        }
    }
}
