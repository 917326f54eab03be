//! From a model's objects in a store to an export's files, and back.

use std::{fs, path::Path};

use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use fieldmark_common::{
    Blob, Digest, Name, Store,
    document::{self, Document},
    layout,
    model::{ClassifierCard, DetectorCard, ModelCard, SvmCard},
    settings::{Feature, TrainSettings},
};
use fieldmark_worker::{from_onnx, tensors_sha256, to_onnx};
use serde_json::Value;

use super::description::{Description, Detector, Network, Svm};
use crate::{args::ExportFormat, models::Model};

pub const DESCRIPTION: &str = "fieldmark.json";
const SAFETENSORS: &str = "model.safetensors";
const ONNX: &str = "model.onnx";
const SVM: &str = "svm.bin";
const BACKBONE: &str = "backbone.safetensors";

fn detector_file(network: Option<&TrainSettings>) -> &'static str {
    if network.is_some() { "detector.safetensors" } else { "detector.bin" }
}

fn vocabulary_file(feature: Feature) -> String {
    format!("{feature}-words.bin")
}

/// Each file's name and bytes.
pub type Files = Vec<(String, Bytes)>;

/// The description comes last, so a folder that has one is whole.
pub async fn of(name: &Name, model: &Model, format: ExportFormat) -> Result<Files> {
    let (store, mut files) = (&model.store, Files::new());
    let mut description = Description {
        name: name.clone(),
        classes: Vec::new(),
        network: None,
        svm: None,
        detector: None,
        needs_given_boxes: model.needs_given_boxes,
        sha256: Default::default(),
    };
    let (mut detector, mut weights) = (None, None);
    match model.classifier().await? {
        Some(ClassifierCard::Network(card)) => {
            let bytes = card.weights.read(store).await?;
            description.network = Some(Network::new(card.settings, tensors_sha256(&bytes)?));
            (description.classes, detector, weights) = (card.classes, card.detector, Some(bytes));
        }
        _ if matches!(format, ExportFormat::Onnx) => bail!(
            "only a classifier network has an ONNX form, and {name} is {}; --format safetensors \
             writes a folder that `fieldmark predict` runs",
            if model.is_detector { "a detector" } else { "an SVM" }
        ),
        Some(ClassifierCard::Svm(card)) => {
            description.svm = Some(svm_files(store, &card, &mut files).await?);
            description.classes = card.classes;
        }
        None => detector = Some(model.card.clone()),
    }
    if let Some(card) = detector {
        let DetectorCard { weights, network } = card.read_document(store).await?;
        files.push((detector_file(network.as_ref()).into(), weights.read(store).await?));
        description.detector = Some(Detector { network });
    }
    description.sha256.extend(files.iter().map(|(file, bytes)| (file.clone(), Digest::of(bytes))));

    let text = format!("{:#}\n", serde_json::from_slice::<Value>(&description.encode())?);
    if let Some((Network { settings, .. }, weights)) = description.network.zip(weights) {
        let classes = description.classes.len();
        let file = match format {
            ExportFormat::Safetensors => (SAFETENSORS.into(), weights),
            ExportFormat::Onnx => {
                (ONNX.into(), to_onnx(&settings, classes, &weights, &text)?.into())
            }
        };
        files.insert(0, file);
    }
    files.push((DESCRIPTION.into(), text.into()));
    Ok(files)
}

async fn svm_files(store: &Store, card: &SvmCard, files: &mut Files) -> Result<Svm> {
    let mut svm = Svm { settings: card.settings.clone(), backbone: None, views: card.views };
    files.push((SVM.into(), card.svm.read(store).await?));
    for (feature, words) in card.settings.hand_made().zip(&card.vocabularies) {
        files.push((vocabulary_file(feature), words.read(store).await?));
    }
    if let Some(backbone) = &card.backbone {
        let ModelCard { weights, settings, .. } = backbone.read_document(store).await?;
        files.push((BACKBONE.into(), weights.read(store).await?));
        svm.backbone = Some(settings);
    } else if let Some(weights) = &card.settings.weights {
        files.push((BACKBONE.into(), store.get_content(layout::pretrained, weights).await?));
    }
    Ok(svm)
}

/// Reads an export into a store in memory, so that it runs exactly as the model did.
pub async fn open(folder: &Path) -> Result<Model> {
    let opened = async { Reader::new(folder)?.model().await }.await;
    opened.map_err(|cause| anyhow!("cannot use the export {}: {cause}", folder.display()))
}

struct Reader<'a> {
    folder: &'a Path,
    description: Description,
    store: Store,
}

fn read(folder: &Path, file: &str) -> Result<Vec<u8>> {
    fs::read(folder.join(file)).map_err(|cause| anyhow!("cannot read {file}: {cause}"))
}

fn changed(file: &str) -> String {
    format!("{file} is damaged or belongs to another model; export the model again")
}

impl<'a> Reader<'a> {
    fn new(folder: &'a Path) -> Result<Self> {
        let description =
            match Description::decode(&DESCRIPTION.into(), &read(folder, DESCRIPTION)?) {
                Err(document::Error::Malformed { cause, .. }) => {
                    bail!("{DESCRIPTION} is damaged: {cause}")
                }
                decoded => decoded?,
            };
        Ok(Self { folder, description, store: Store::in_memory() })
    }

    async fn model(self) -> Result<Model> {
        let Description { classes, network, svm, detector, .. } = &self.description;
        let needs_given_boxes = self.description.needs_given_boxes;
        let detector = match detector {
            Some(Detector { network }) => {
                let weights = self.file(detector_file(network.as_ref())).await?;
                let card = DetectorCard { weights, network: network.clone() };
                Some(self.keep("detector.json", card.encode()).await?)
            }
            None => None,
        };
        let classes = classes.clone();
        let card = match (network, svm, detector) {
            (Some(network), None, detector) => {
                let (weights, settings) = (self.weights(network).await?, network.settings.clone());
                ClassifierCard::Network(ModelCard { weights, classes, settings, detector })
            }
            (None, Some(svm), None) => ClassifierCard::Svm(self.svm(svm, classes).await?),
            (None, None, Some(card)) => {
                return Ok(Model { store: self.store, card, is_detector: true, needs_given_boxes });
            }
            _ => bail!(changed(DESCRIPTION)),
        };
        let card = self.keep("model.json", card.encode()).await?;
        Ok(Model { store: self.store, card, is_detector: false, needs_given_boxes })
    }

    async fn weights(&self, network: &Network) -> Result<Blob> {
        let file = [SAFETENSORS, ONNX].into_iter().find(|file| self.folder.join(file).exists());
        let file = file.ok_or_else(|| anyhow!("it has neither {SAFETENSORS} nor {ONNX}"))?;
        let bytes = read(self.folder, file)?;
        let weights = if file == ONNX { from_onnx(&bytes).ok() } else { Some(bytes) };
        let is_sound = |weights: &Vec<u8>| {
            tensors_sha256(weights).is_ok_and(|digest| digest == network.tensors_sha256)
        };
        let weights = weights.filter(is_sound).ok_or_else(|| anyhow!(changed(file)))?;
        self.keep(SAFETENSORS, weights.into()).await
    }

    async fn svm(&self, svm: &Svm, classes: Vec<String>) -> Result<SvmCard> {
        let (settings, mut vocabularies, mut backbone) = (svm.settings.clone(), Vec::new(), None);
        for feature in svm.settings.hand_made() {
            vocabularies.push(self.file(&vocabulary_file(feature)).await?);
        }
        if let Some(settings) = svm.backbone.clone() {
            let weights = self.file(BACKBONE).await?;
            let card = ModelCard { weights, classes: Vec::new(), settings, detector: None };
            backbone = Some(self.keep("backbone.json", card.encode()).await?);
        } else if settings.weights.is_some() {
            self.store.put_content(layout::pretrained, self.checked(BACKBONE)?).await?;
        }
        let (views, svm) = (svm.views, self.file(SVM).await?);
        Ok(SvmCard { svm, classes, settings, vocabularies, backbone, views })
    }

    fn checked(&self, file: &str) -> Result<Bytes> {
        let bytes = read(self.folder, file)?;
        ensure!(self.description.sha256.get(file) == Some(&Digest::of(&bytes)), changed(file));
        Ok(bytes.into())
    }

    async fn file(&self, file: &str) -> Result<Blob> {
        self.keep(file, self.checked(file)?).await
    }

    async fn keep(&self, key: &str, bytes: Bytes) -> Result<Blob> {
        Ok(Blob::write(&self.store, key.into(), bytes).await?)
    }
}
