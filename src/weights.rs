//! Copies pretrained weights into the store, once, so that workers need no internet.

use std::{path::Path, time::Duration};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use fieldmark_common::{
    Digest, Name, Store,
    document::Document,
    layout,
    settings::{Architecture, TrainSettings},
};
use serde::{Deserialize, Serialize};

const FILE: &str = "model.safetensors";
const SILENCE: Duration = Duration::from_secs(300);

/// The weights that a hub's model had when it was first fetched.
#[derive(Serialize, Deserialize)]
struct HubModel {
    weights: Digest,
}

impl Document for HubModel {
    const FORMAT: u32 = 1;
}

/// Makes sure that the store has the weights that `--weights` names, and returns their digest.
pub async fn provide(
    store: &Store,
    settings: &TrainSettings,
    given: Option<&str>,
) -> Result<Option<Digest>> {
    let source = match (given, settings.model) {
        (Some("none"), _) | (None, Architecture::Alexnet) => return Ok(None),
        (None, model) => format!("timm/{model}.a1_in1k"),
        (Some(source), _) => source.into(),
    };
    let path = Path::new(&source);
    if path.exists() || !is_hub_id(&source) {
        let file = if path.is_dir() { path.join(FILE) } else { path.into() };
        let read = tokio::fs::read(&file).await;
        let bytes =
            read.map_err(|cause| anyhow!("cannot read the weights {}: {cause}", file.display()))?;
        return keep(store, settings, &source, bytes.into()).await.map(Some);
    }

    let key = layout::hub_model(&source);
    if let Some(known) = store.get_opt(&key).await? {
        let weights = HubModel::decode(&key, &known)?.weights;
        // A copy that is lost or damaged is fetched again.
        if let Ok(bytes) = store.get_content(layout::pretrained, &weights).await {
            check(settings, &source, &bytes)?;
            return Ok(Some(weights));
        }
    }
    eprintln!("Fetching {source} into the store.");
    let bytes = download(&source).await.map_err(|cause| {
        anyhow!(
            "cannot fetch {source} from Hugging Face: {:#}. Give --weights a safetensors file, or \
             `none` to start from scratch",
            anyhow!(cause.without_url())
        )
    })?;
    let weights = keep(store, settings, &source, bytes).await?;
    store.put(&key, HubModel { weights }.encode()).await?;
    Ok(Some(weights))
}

/// Whether `source` has the form `owner/model`.
fn is_hub_id(source: &str) -> bool {
    let is_name = |part: &str| part.parse::<Name>().is_ok();
    !source.ends_with(".safetensors")
        && source.split_once('/').is_some_and(|(owner, model)| is_name(owner) && is_name(model))
}

async fn download(id: &str) -> reqwest::Result<Bytes> {
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let url = format!("{}/{id}/resolve/main/{FILE}", hub.trim_end_matches('/'));
    let mut request = reqwest::Client::builder().read_timeout(SILENCE).build()?.get(url);
    if let Ok(token) = std::env::var("HF_TOKEN") {
        request = request.bearer_auth(token);
    }
    request.send().await?.error_for_status()?.bytes().await
}

fn check(settings: &TrainSettings, source: &str, bytes: &[u8]) -> Result<()> {
    if let Err(cause) = fieldmark_worker::check_network(settings, Some(bytes)) {
        bail!("{source} does not fit --model {}: {cause}", settings.model);
    }
    Ok(())
}

async fn keep(
    store: &Store,
    settings: &TrainSettings,
    source: &str,
    bytes: Bytes,
) -> Result<Digest> {
    check(settings, source, &bytes)?;
    Ok(store.put_content(layout::pretrained, bytes).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_owner_slash_model_is_asked_of_the_hub() {
        assert!(is_hub_id("timm/resnet18.a1_in1k"));
        for path in ["weights/mine.safetensors", "../x", "/a/b", "a/b/c", "mine", "a/b?c"] {
            assert!(!is_hub_id(path), "{path}");
        }
    }
}
