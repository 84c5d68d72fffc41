//! A prefix in an S3-compatible bucket.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    Attribute, Error, ObjectStore, ObjectStoreExt, PutMode, PutOptions, RetryConfig, UpdateVersion,
};
use onlooker_host::client::{Client, SecretUrl, is_loopback};

use super::credentials::{self, variable};
use super::target::Condition;
use super::transport::Transport;
use super::{PublishOptions, folder};

pub(super) struct Bucket(PrefixStore<AmazonS3>);

impl Bucket {
    pub fn new(
        name: &str,
        prefix: &str,
        options: &PublishOptions,
        client: &Client,
    ) -> Result<Self> {
        let first_of = |names: [&str; 2]| names.into_iter().find_map(variable);
        let region = options
            .s3_region
            .clone()
            .or_else(|| first_of(["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let region = region.as_deref().unwrap_or("us-east-1").trim();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        ensure!(
            !region.is_empty() && region.bytes().all(is_plain),
            "a region's name is letters, digits and dashes"
        );
        // Longer trouble is left to the next copy, which starts from a fresh statement.
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(30),
            ..RetryConfig::default()
        };
        let builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_region(region)
            .with_retry(retry);
        let source = options.s3_credentials;
        let client = client.anonymous();
        let credentials = credentials::provider(source, builder.clone(), &client)?;
        let mut builder = builder
            .with_credentials(credentials)
            .with_http_connector(Transport(client));

        let from_environment =
            || first_of(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]).map(SecretUrl::from);
        if let Some(endpoint) = options.s3_endpoint.clone().or_else(from_environment) {
            let endpoint = endpoint.resolve("--s3-endpoint")?;
            ensure!(
                !endpoint.authority().contains('@') && endpoint.query().is_none(),
                "--s3-endpoint takes no user or query"
            );
            ensure!(
                endpoint.scheme() == "https"
                    || is_loopback(&endpoint)
                    || !credentials::sends_token(source),
                "a session token is sent only over HTTPS or to loopback"
            );
            builder = builder.with_endpoint(endpoint);
        } else {
            // AWS's certificate does not cover a name that has a dot, and a host's name would lose an old bucket's capitals.
            let fits_a_host = name
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            builder = builder.with_virtual_hosted_style_request(fits_a_host);
        }
        Ok(Self(PrefixStore::new(
            builder.build()?,
            Path::parse(prefix)?,
        )))
    }

    pub async fn read(&self, name: &str) -> Result<(Option<Bytes>, Condition)> {
        let object = match self.0.get(&name.into()).await {
            Err(Error::NotFound { .. }) => return Ok((None, Condition::IfAbsent)),
            object => object
                .map_err(cause)
                .with_context(|| format!("reading {name}"))?,
        };
        let unchanged = Condition::IfUnchanged(object.meta.e_tag.clone());
        Ok((Some(object.bytes().await?), unchanged))
    }

    pub async fn write(&self, name: &str, content: Bytes, condition: Condition) -> Result<()> {
        let (content_type, caching) =
            folder::headers(name).with_context(|| format!("{name} is not a public file"))?;
        let mode = match condition {
            Condition::Always => PutMode::Overwrite,
            Condition::IfAbsent => PutMode::Create,
            Condition::IfUnchanged(e_tag) => PutMode::Update(UpdateVersion {
                e_tag,
                version: None,
            }),
        };
        let attributes = [
            (Attribute::ContentType, content_type),
            (Attribute::CacheControl, caching),
        ]
        .into_iter()
        .collect();
        match self
            .0
            .put_opts(
                &name.into(),
                content.into(),
                PutOptions {
                    mode,
                    attributes,
                    ..PutOptions::default()
                },
            )
            .await
        {
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => {
                Err(anyhow!("someone else wrote {name} during the copy"))
            }
            written => written
                .map(drop)
                .map_err(cause)
                .with_context(|| format!("writing {name}")),
        }
    }

    pub async fn remove_all(&self, folder: &str) -> Result<()> {
        let names = self
            .0
            .list(Some(&folder.into()))
            .map_ok(|object| object.location)
            .boxed();
        self.0
            .delete_stream(names)
            .map_ok(drop)
            .try_collect()
            .await
            .map_err(cause)
    }
}

/// Each link of the library's chain repeats those after it.
fn cause(error: Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error).root_cause())
}
