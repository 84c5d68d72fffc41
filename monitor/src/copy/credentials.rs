//! A bucket's credentials, from the one source that the operator chose.
//!
//! Left to itself, the library tries one source after another, down to the instance's metadata service. So it is shown
//! only the variables of the chosen source, and only once those that it needs are known to be there.

use std::sync::Arc;

use anyhow::{Context, Result};
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};

use super::options::Credentials;

const SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
const RELATIVE_URI: &str = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";

/// An empty one counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn required(name: &str) -> Result<String> {
    variable(name).with_context(|| format!("{name} is not set; set it, or choose another source with --s3-credentials"))
}

/// Unlike a secret key, a session token travels in each request.
pub(super) fn sends_token(source: Credentials) -> bool {
    source != Credentials::Keys || variable(SESSION_TOKEN).is_some()
}

pub(super) fn provider(source: Credentials, mut builder: AmazonS3Builder) -> Result<AwsCredentialProvider> {
    let (needed, optional): (&[&str], &[&str]) = match source {
        Credentials::Keys => {
            let (key_id, secret_key) = (required("AWS_ACCESS_KEY_ID")?, required("AWS_SECRET_ACCESS_KEY")?);
            let credential = AwsCredential { key_id, secret_key, token: variable(SESSION_TOKEN) };
            return Ok(Arc::new(StaticCredentialProvider::new(credential)));
        }
        Credentials::WebIdentity => {
            (&["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"], &["AWS_ROLE_SESSION_NAME", "AWS_ENDPOINT_URL_STS"])
        }
        Credentials::Container if variable(RELATIVE_URI).is_some() => (&[RELATIVE_URI], &[]),
        Credentials::Container => {
            (&["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"], &[])
        }
        Credentials::Instance => (&[], &[]),
    };
    for name in needed.iter().chain(optional.iter().filter(|name| variable(name).is_some())) {
        builder = builder.with_config(name.to_ascii_lowercase().parse()?, required(name)?);
    }
    Ok(builder.build()?.credentials().clone())
}
