//! Clients of S3, Google Cloud Storage and Azure, set up from each cloud's usual variables.

use std::{sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    prefix::PrefixStore,
};
use url::Url;

use super::Key;

pub type Failure = Box<dyn std::error::Error>;

/// A server that has sent nothing for this long is asked again.
pub const SILENCE: Duration = Duration::from_secs(8);
/// A request that cannot succeed in this time fails, and its task is tried again elsewhere.
pub const RETRY_TIMEOUT: Duration = Duration::from_secs(20);

/// Variables whose values a server may quote in an error.
const SECRETS: [&str; 4] = ["SECRET", "TOKEN", "KEY", "SAS"];

/// With no credentials object_store asks the instance metadata address, which only that cloud has.
fn require_keys(has_endpoint: bool, has_keys: bool, keys: &str) -> Result<(), Failure> {
    if has_endpoint && !has_keys {
        Err(format!("an endpoint is set but no keys are; set {keys}").into())
    } else {
        Ok(())
    }
}

/// A client for the URL, and whose requests wait `silence` for an answer to start or go on.
pub fn client(
    url: &Url,
    variables: &[(String, String)],
    silence: Duration,
) -> Result<Arc<dyn ObjectStore>, Failure> {
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(2),
        base: 2.0,
    };
    let retry = RetryConfig { backoff, max_retries: 20, retry_timeout: RETRY_TIMEOUT };
    let timeouts = [
        (ClientConfigKey::ReadTimeout, format!("{}s", silence.as_secs())),
        (ClientConfigKey::Timeout, "1h".into()),
    ];
    let prefix = Key::from_url_path(url.path())?;
    macro_rules! configured {
        ($builder:ident, $key:ident, $start:literal) => {{
            let ours = timeouts.into_iter().map(|(key, value)| ($key::Client(key), value));
            let theirs = variables.iter().filter(|(name, _)| name.starts_with($start));
            let theirs = theirs.filter_map(|(name, value)| {
                Some((name.to_lowercase().parse::<$key>().ok()?, value.clone()))
            });
            let builder = $builder::new().with_url(url.as_str()).with_retry(retry);
            ours.chain(theirs)
                .fold(builder, |builder, (key, value)| builder.with_config(key, value))
        }};
    }
    Ok(match url.scheme() {
        "s3" => {
            use AmazonS3ConfigKey::*;
            let s3 = configured!(AmazonS3Builder, AmazonS3ConfigKey, "AWS_");
            let any = |keys: &[_]| keys.iter().any(|key| s3.get_config_value(key).is_some());
            let keys = [
                AccessKeyId,
                WebIdentityTokenFile,
                ContainerCredentialsFullUri,
                ContainerCredentialsRelativeUri,
            ];
            require_keys(
                any(&[Endpoint, S3Endpoint]),
                any(&keys),
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            )?;
            Arc::new(PrefixStore::new(s3.build()?, prefix))
        }
        "gs" => {
            use GoogleConfigKey::*;
            let gcs = configured!(GoogleCloudStorageBuilder, GoogleConfigKey, "GOOGLE_");
            let any = |keys: &[_]| keys.iter().any(|key| gcs.get_config_value(key).is_some());
            require_keys(
                any(&[BaseUrl]),
                any(&[ServiceAccount, ServiceAccountKey, ApplicationCredentials, BearerToken]),
                "GOOGLE_APPLICATION_CREDENTIALS",
            )?;
            Arc::new(PrefixStore::new(gcs.build()?, prefix))
        }
        "az" => {
            use AzureConfigKey::*;
            let azure = configured!(MicrosoftAzureBuilder, AzureConfigKey, "AZURE_");
            let identity = variables.iter().filter(|(name, _)| name == "IDENTITY_ENDPOINT");
            let azure =
                identity.fold(azure, |azure, (_, endpoint)| azure.with_msi_endpoint(endpoint));
            let any = |keys: &[_]| keys.iter().any(|key| azure.get_config_value(key).is_some());
            let keys = [AccessKey, SasKey, Token, ClientId, ObjectId, MsiEndpoint, MsiResourceId];
            require_keys(any(&[Endpoint]), any(&keys), "AZURE_STORAGE_ACCOUNT_KEY")?;
            Arc::new(PrefixStore::new(azure.build()?, prefix))
        }
        scheme => {
            return Err(format!(
                "{scheme}:// is not supported; use a folder, s3://, gs:// or az://"
            )
            .into());
        }
    })
}

/// The values that must never be shown.
pub fn secrets(variables: &[(String, String)]) -> Vec<String> {
    let is_cloud =
        |name: &str| ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|cloud| name.starts_with(cloud));
    let secret = variables.iter().filter(|(name, value)| {
        is_cloud(name) && SECRETS.iter().any(|word| name.contains(word)) && value.len() >= 8
    });
    secret.map(|(_, value)| value.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_custom_endpoint_without_keys_is_refused_before_any_request() {
        for (url, endpoint, key) in [
            ("s3://bucket/prefix", "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID"),
            ("gs://bucket/prefix", "GOOGLE_BASE_URL", "GOOGLE_APPLICATION_CREDENTIALS"),
            ("az://bucket/prefix", "AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_ACCOUNT_KEY"),
        ] {
            let variables = [(endpoint.into(), "http://127.0.0.1:9".into())];
            let refusal = client(&url.parse().unwrap(), &variables, SILENCE).err().unwrap();
            assert!(refusal.to_string().contains(key), "{refusal}");
        }
    }
}
