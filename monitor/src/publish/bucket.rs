//! A prefix in an S3-compatible bucket.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    Attribute, Attributes, Error, ObjectStore, ObjectStoreExt, PutMode, PutOptions, RetryConfig,
    UpdateVersion,
};
use onlooker_host::client::{Client, SecretUrl, is_loopback};

use super::credentials::{self, variable};
use super::folder::Outgrown;
use super::target::Condition;
use super::transport::Transport;
use super::{BucketOptions, folder};

pub struct Bucket(PrefixStore<AmazonS3>);

impl Bucket {
    pub fn new(name: &str, prefix: &str, options: &BucketOptions, client: &Client) -> Result<Self> {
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
        let mode = match condition {
            Condition::Always => PutMode::Overwrite,
            Condition::IfAbsent => PutMode::Create,
            Condition::IfUnchanged(e_tag) => PutMode::Update(UpdateVersion {
                e_tag,
                version: None,
            }),
        };
        let attributes = attributes(name)?;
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

    /// Writes `content`, which the object `name` has or may have, under conditions that must fail.
    pub async fn check_conditions(&self, name: &str, content: Bytes) -> Result<()> {
        let put = async |mode| {
            let options = PutOptions {
                mode,
                attributes: attributes(name)?,
                ..PutOptions::default()
            };
            match self
                .0
                .put_opts(&name.into(), content.clone().into(), options)
                .await
            {
                Ok(_) => Ok(true),
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
                Err(error) if format!("{error:?}").contains("NotImplemented") => {
                    Err(NoConditionalWrites.into())
                }
                Err(error) => Err(cause(error)).with_context(|| format!("writing {name}")),
            }
        };
        let stale = UpdateVersion {
            e_tag: Some("\"0\"".into()),
            version: None,
        };
        // The first may succeed, if the object is not there yet.
        let ignores_absence = put(PutMode::Create).await? && put(PutMode::Create).await?;
        ensure!(
            !ignores_absence && !put(PutMode::Update(stale)).await?,
            NoConditionalWrites
        );
        Ok(())
    }

    pub async fn remove(&self, outgrown: &Outgrown) -> Result<()> {
        let folder = Path::from(outgrown.folder.as_str());
        let names = self
            .0
            .list(Some(&folder))
            .map_ok(|object| object.location.filename().unwrap_or_default().to_owned());
        let unneeded = outgrown.unneeded(names.try_collect().await.map_err(cause)?);
        let paths: Vec<_> = unneeded
            .iter()
            .map(|name| Ok(format!("{folder}/{name}").into()))
            .collect();
        self.0
            .delete_stream(stream::iter(paths).boxed())
            .map_ok(drop)
            .try_collect()
            .await
            .map_err(cause)
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the bucket's server does not honour If-None-Match and If-Match on writes, so two writers could erase each other's \
     findings; use a server that does, or publish to a folder"
)]
pub struct NoConditionalWrites;

fn attributes(name: &str) -> Result<Attributes> {
    let (content_type, caching) =
        folder::headers(name).with_context(|| format!("{name} is not a public file"))?;
    Ok([
        (Attribute::ContentType, content_type),
        (Attribute::CacheControl, caching),
    ]
    .into_iter()
    .collect())
}

/// Each link of the library's chain repeats those after it.
fn cause(error: Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error).root_cause())
}
