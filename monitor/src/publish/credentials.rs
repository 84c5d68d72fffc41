//! A bucket's credentials, from the one source that the operator chose.
//!
//! Left to itself, the library tries one source after another, down to the instance's metadata service. So it is shown
//! only the variables of the chosen source, and only once those that it needs are known to be there.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use onlooker_host::client::{Client, is_loopback, parse_url};

use super::options::Credentials;
use super::transport::Transport;

const SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
const RELATIVE_URI: &str = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";
const FULL_URI: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
const STS_ENDPOINT: &str = "AWS_ENDPOINT_URL_STS";
/// Where the agents of ECS and EKS answer, in plain HTTP.
const CONTAINER_AGENTS: &[&str] = &["169.254.170.2", "169.254.170.23", "[fd00:ec2::23]"];

/// An empty one counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

fn required(name: &str) -> Result<String> {
    variable(name).with_context(|| {
        format!("{name} is not set; set it, or choose another source with --s3-credentials")
    })
}

/// Unlike a secret key, a session token travels in each request.
pub(super) fn sends_token(source: Credentials) -> bool {
    source != Credentials::Keys || variable(SESSION_TOKEN).is_some()
}

pub(super) fn provider(
    source: Credentials,
    mut builder: AmazonS3Builder,
    client: &Client,
) -> Result<AwsCredentialProvider> {
    let (needed, optional): (&[&str], &[&str]) = match source {
        Credentials::Keys => {
            let credential = AwsCredential {
                key_id: required("AWS_ACCESS_KEY_ID")?,
                secret_key: required("AWS_SECRET_ACCESS_KEY")?,
                token: variable(SESSION_TOKEN),
            };
            return Ok(Arc::new(StaticCredentialProvider::new(credential)));
        }
        Credentials::WebIdentity => (
            &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
            &["AWS_ROLE_SESSION_NAME", STS_ENDPOINT],
        ),
        Credentials::Container if variable(RELATIVE_URI).is_some() => (&[RELATIVE_URI], &[]),
        Credentials::Container => (&[FULL_URI, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"], &[]),
        Credentials::Instance => (&[], &[]),
    };
    for name in needed
        .iter()
        .chain(optional.iter().filter(|name| variable(name).is_some()))
    {
        let value = required(name)?;
        check_private(name, &value)?;
        builder = builder.with_config(name.to_ascii_lowercase().parse()?, value);
    }
    // The library's own client would follow redirects, and hand a plain request and its answer to a proxy.
    Ok(builder
        .with_http_connector(Transport(client.direct()))
        .build()?
        .credentials()
        .clone())
}

/// Refuses a variable that would send a token, and fetch credentials, across a network in the clear.
fn check_private(name: &str, value: &str) -> Result<()> {
    let agents = match name {
        FULL_URI => CONTAINER_AGENTS,
        STS_ENDPOINT => &[],
        _ => return Ok(()),
    };
    let url = parse_url(value)
        .map_err(anyhow::Error::msg)
        .with_context(|| name.to_owned())?;
    let is_agent = url.host_str().is_some_and(|host| agents.contains(&host));
    ensure!(
        url.scheme() == "https" || is_loopback(&url) || is_agent,
        "{name} must use HTTPS, or be on this machine"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_cross_no_network_in_the_clear() {
        for name in [FULL_URI, STS_ENDPOINT] {
            let outcomes = [
                "https://a.invalid",
                "http://[::1]:1/",
                "http://a.invalid",
                "a.invalid",
            ];
            assert_eq!(
                outcomes.map(|url| check_private(name, url).is_ok()),
                [true, true, false, false]
            );
        }
    }
}
