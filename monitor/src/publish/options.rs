//! The flags of `--publish`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use onlooker_host::client::{Client, SecretUrl};

const HEADING: &str = "Publishing";

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct PublishOptions {
    /// Keep a copy of DIR/public in this folder or bucket
    #[arg(long, value_name = "DIR|s3://BUCKET/PREFIX", help_heading = HEADING)]
    pub publish: Option<Destination>,
    #[command(flatten)]
    pub bucket: BucketOptions,
}

#[derive(Debug, Clone, PartialEq, Eq, clap::Args)]
pub struct BucketOptions {
    /// The S3-compatible server [default: AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, or AWS itself]
    #[arg(long, value_name = "URL", help_heading = HEADING)]
    pub s3_endpoint: Option<SecretUrl>,
    /// The bucket's region [default: AWS_REGION, AWS_DEFAULT_REGION, or us-east-1]
    #[arg(long, value_name = "REGION", help_heading = HEADING)]
    pub s3_region: Option<String>,
    /// Where the bucket's credentials come from; no other source is tried
    #[arg(long, value_name = "SOURCE", value_enum, ignore_case = true, default_value = "keys", help_heading = HEADING)]
    pub s3_credentials: Credentials,
}

pub struct PublishConfig<'a> {
    pub options: &'a PublishOptions,
    /// The monitor's folder and key file, which a copy must not expose.
    pub state: &'a Path,
    pub key: Option<&'a Path>,
    pub client: &'a Client,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Credentials {
    /// AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, with AWS_SESSION_TOKEN if it is set
    Keys,
    /// AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN, as for an EKS service account
    WebIdentity,
    /// The AWS_CONTAINER_* variables of an ECS task or of EKS Pod Identity
    Container,
    /// The EC2 instance's metadata service
    Instance,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Destination {
    Folder(PathBuf),
    /// The prefix has no slash at either end.
    Bucket {
        name: String,
        prefix: String,
    },
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a folder, or s3://BUCKET/PREFIX";
        let text = text.trim();
        // Anything like a URL must not become a folder, where the copy would seem to work.
        let Some((scheme, rest)) = text
            .split_once(':')
            .filter(|(scheme, _)| !scheme.contains('/'))
        else {
            return if text.is_empty() {
                Err(EXPECTED)
            } else {
                Ok(Self::Folder(text.into()))
            };
        };
        let rest = rest
            .strip_prefix("//")
            .filter(|_| scheme.eq_ignore_ascii_case("s3"))
            .ok_or(EXPECTED)?;
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        {
            return Err(
                "a bucket's name is letters, digits, dots and dashes; give a server with --s3-endpoint",
            );
        }
        Ok(Self::Bucket {
            name: name.into(),
            prefix: prefix.trim_matches('/').into(),
        })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(formatter),
            Self::Bucket { name, prefix } => write!(formatter, "s3://{name}/{prefix}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_url_is_never_a_folder() {
        let parsed = |text: &str| {
            text.parse::<Destination>()
                .map(|destination| destination.to_string())
        };
        assert_eq!(parsed(" S3://logs/a/b/ ").as_deref(), Ok("s3://logs/a/b"));
        assert_eq!("./a:b".parse(), Ok(Destination::Folder("./a:b".into())));
        for text in [
            "",
            "s3:/logs",
            "s3:logs",
            "s3://",
            "gs://logs",
            "https://logs.example/a",
            "s3://host:9000/logs",
        ] {
            assert!(parsed(text).is_err(), "{text}");
        }
    }
}
