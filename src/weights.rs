//! Copies pretrained weights into the store, once, so that workers need no internet.

use std::{path::Path, time::Duration};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use fieldmark_common::{
    Digest, Name, Store,
    document::Document,
    layout,
    model::ClassifierCard,
    settings::{Architecture, Pretrained, TrainSettings},
};
use serde::{Deserialize, Serialize};

use crate::{args::NetworkArgs, models::Model};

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

/// What `--weights` names for a network that is to be trained.
pub struct Start {
    given: Option<String>,
    /// Set if that is a job or an export.
    earlier: Option<Bytes>,
}

impl Start {
    /// An earlier model also decides the architecture, unless `--model` does.
    pub async fn find(store: &Store, args: &mut NetworkArgs) -> Result<Self> {
        let mut start = Self { given: args.weights.clone(), earlier: None };
        let given = args.weights.as_deref().filter(|&source| source != "none");
        if let Some(source) = given.map(Path::new).filter(|path| !path.is_file())
            && let Some(model) = Model::find(Some(store), source).await?
        {
            let Some(ClassifierCard::Network(card)) = model.classifier().await? else {
                bail!("{} is not a classifier network, which --weights needs", source.display());
            };
            args.model.get_or_insert(card.settings.model);
            start.earlier = Some(card.weights.read(&model.store).await?);
        }
        Ok(start)
    }

    pub async fn provide(self, store: &Store, settings: &TrainSettings) -> Result<Option<Digest>> {
        let source = match (self.given.as_deref(), settings.model) {
            (Some("none"), _) | (None, Architecture::Alexnet) => return Ok(None),
            (None, model) => format!("timm/{model}.a1_in1k"),
            (Some(source), _) => source.into(),
        };
        let check = |bytes: &[u8]| {
            fieldmark_worker::check_network(settings, Some(bytes)).map_err(|cause| {
                anyhow!("{source} does not fit --model {}: {cause}", settings.model)
            })
        };
        if let Some(weights) = self.earlier {
            check(&weights)?;
            return Ok(Some(store.put_content(layout::pretrained, weights).await?));
        }
        provide(store, &source, check, ", or `none` to start from scratch").await.map(Some)
    }
}

/// Those for a frozen one.
pub async fn of_backbone(
    store: &Store,
    network: Pretrained,
    given: Option<&str>,
) -> Result<Digest> {
    let source = match (given, network) {
        (Some(source), _) => source.into(),
        (None, Pretrained::Dinov2Small) => format!("facebook/{network}"),
        (None, Pretrained::Resnet18 | Pretrained::Resnet50) => format!("timm/{network}.a1_in1k"),
    };
    let check = |bytes: &[u8]| {
        fieldmark_worker::check_backbone(network, bytes)
            .map_err(|cause| anyhow!("{source} does not fit --backbone {network}: {cause}"))
    };
    provide(store, &source, check, ", or choose --features that need no network").await
}

/// Makes sure that the store has the weights, and returns their digest. `or_else` is the other way
/// to do without the hub.
async fn provide(
    store: &Store,
    source: &str,
    check: impl Fn(&[u8]) -> Result<()>,
    or_else: &str,
) -> Result<Digest> {
    let keep = async |bytes: Bytes| -> Result<Digest> {
        check(&bytes)?;
        Ok(store.put_content(layout::pretrained, bytes).await?)
    };
    let path = Path::new(source);
    if path.exists() || !is_hub_id(source) {
        let file = if path.is_dir() { path.join(FILE) } else { path.into() };
        let read = tokio::fs::read(&file).await;
        let bytes =
            read.map_err(|cause| anyhow!("cannot read the weights {}: {cause}", file.display()))?;
        return keep(bytes.into()).await;
    }

    let key = layout::hub_model(source);
    if let Some(known) = store.get_opt(&key).await? {
        let weights = HubModel::decode(&key, &known)?.weights;
        // A copy that is lost or damaged is fetched again.
        if let Ok(bytes) = store.get_content(layout::pretrained, &weights).await {
            check(&bytes)?;
            return Ok(weights);
        }
    }
    eprintln!("Fetching {source} into the store.");
    let bytes = download(source).await.map_err(|cause| {
        anyhow!(
            "cannot fetch {source} from Hugging Face: {:#}. Give --weights a safetensors file{or_else}",
            anyhow!(cause.without_url())
        )
    })?;
    let weights = keep(bytes).await?;
    store.put(&key, HubModel { weights }.encode()).await?;
    Ok(weights)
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
