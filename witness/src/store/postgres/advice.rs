//! What to do about the errors that a first connection to PostgreSQL commonly meets.

use std::io;

use anyhow::{Error, anyhow};
use rustls::CertificateError;
use tokio_postgres::error::{DbError, SqlState};

/// `error`, followed by its fix if one is known.
pub(super) fn with_advice(error: Error) -> Error {
    let advice = error.chain().find_map(|cause| {
        let tls = cause
            .downcast_ref::<io::Error>()
            .and_then(|it| it.get_ref()?.downcast_ref());
        tls.and_then(for_tls)
            .or_else(|| for_server(cause.downcast_ref()?))
    });
    // tokio-postgres has no type for this error.
    let has_no_password = error.root_cause().to_string() == "password missing";
    let advice = advice.or(has_no_password.then_some(
        "Give it in the URL, in $PGPASSWORD, or in the password file on a line host:port:database:user:password",
    ));
    match advice {
        Some(advice) => anyhow!("{error:#}. {advice}"),
        None => error,
    }
}

fn for_tls(error: &rustls::Error) -> Option<&'static str> {
    use CertificateError::{NotValidForName, NotValidForNameContext, Other, UnknownIssuer};
    match error {
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => Some(
            "Connect by a name that the certificate has, or give its private root with sslrootcert=FILE and \
             sslmode=verify-ca",
        ),
        rustls::Error::InvalidCertificate(UnknownIssuer | Other(_)) => Some(
            "Put the certificate that issued the server's, even an intermediate one, or the server's own, in \
             sslrootcert=FILE",
        ),
        _ => None,
    }
}

fn for_server(error: &DbError) -> Option<&'static str> {
    match *error.code() {
        SqlState::INSUFFICIENT_PRIVILEGE | SqlState::INVALID_SCHEMA_NAME => Some(
            "The role must be able to create the witness_* tables, and own them: make it the database's owner, or GRANT \
             CREATE ON SCHEMA public to it",
        ),
        SqlState::INVALID_PASSWORD => Some(
            "In a URL, a password needs %-escapes. In a password file, spaces at the end of its line are part of it",
        ),
        SqlState::PROTOCOL_VIOLATION
        | SqlState::DUPLICATE_PSTATEMENT
        | SqlState::INVALID_SQL_STATEMENT_NAME => {
            Some("If this is a pooler such as PgBouncer, connect to PostgreSQL directly")
        }
        _ => None,
    }
}
