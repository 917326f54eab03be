//! The settings of `train-svm` from the wire: the one place that knows their defaults and limits.

use std::collections::BTreeSet;

use fieldmark_proto as pb;

use super::{Invalid, parse, required, within};
use crate::settings::{Backbone, Feature, Precision, SvmSettings};

impl TryFrom<pb::SvmSettings> for SvmSettings {
    type Error = Invalid;

    fn try_from(given: pb::SvmSettings) -> Result<Self, Invalid> {
        let feature = |&feature: &i32| required("a feature", Feature::from_wire(feature)?);
        let mut features: BTreeSet<_> =
            given.features.iter().map(feature).collect::<Result<_, _>>()?;
        if features.is_empty() {
            features.insert(Feature::Cnn);
        }
        if features.contains(&Feature::Llc) && features.len() > 1 {
            return Err(Invalid(
                "features must be llc alone, or any of hsv, hog, sift and cnn".into(),
            ));
        }
        let has_cnn = features.contains(&Feature::Cnn);
        let has_words = features.len() > usize::from(has_cnn);
        let backbone = given.backbone.map(|backbone| parse("backbone", &backbone)).transpose()?;
        let backbone = has_cnn.then(|| backbone.unwrap_or(Backbone::DEFAULT));
        let weights = given.weights.map(|digest| parse("weights", &digest)).transpose()?;
        let words = given.words.map(|words| within("words", words, 1..=8192)).transpose()?;
        Ok(Self {
            weights: weights.filter(|_| matches!(backbone, Some(Backbone::Pretrained(_)))),
            backbone,
            segment_cnn: given.segment_cnn && has_cnn,
            augment: given.augment && has_cnn,
            uniform_weights: given.uniform_weights && features.len() > 1,
            c: given.c.map(|c| within("c", c, 0.001..=1000.0)).transpose()?,
            words: words.filter(|_| has_words),
            validate: given.validate,
            seed: given.seed,
            precision: Precision::from_wire(given.precision)?.filter(|_| has_cnn),
            features: features.into_iter().collect(),
        })
    }
}

impl From<SvmSettings> for pb::SvmSettings {
    fn from(settings: SvmSettings) -> Self {
        Self {
            features: settings.features.into_iter().map(Into::into).collect(),
            backbone: settings.backbone.map(|backbone| backbone.to_string()),
            weights: settings.weights.map(|digest| digest.to_string()),
            segment_cnn: settings.segment_cnn,
            augment: settings.augment,
            uniform_weights: settings.uniform_weights,
            c: settings.c,
            words: settings.words,
            validate: settings.validate,
            seed: settings.seed,
            precision: settings.precision.map_or(0, Into::into),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(features: &[Feature]) -> pb::SvmSettings {
        let features = features.iter().map(|&feature| feature.into()).collect();
        pb::SvmSettings { features, ..Default::default() }
    }

    #[test]
    fn defaults_survive_the_wire_and_the_log() {
        let settings = SvmSettings::try_from(with(&[])).unwrap();
        assert_eq!(settings.features, [Feature::Cnn]);
        assert_eq!(settings.backbone.as_ref().unwrap().to_string(), "dinov2-small");
        let sent = pb::SvmSettings::from(settings.clone());
        assert_eq!(SvmSettings::try_from(sent).unwrap(), settings);
        let logged = serde_json::to_vec(&settings).unwrap();
        assert_eq!(serde_json::from_slice::<SvmSettings>(&logged).unwrap(), settings);
    }

    #[test]
    fn the_order_of_features_and_settings_without_a_use_make_no_other_job() {
        let plain = SvmSettings::try_from(with(&[Feature::Hsv, Feature::Sift])).unwrap();
        let given = pb::SvmSettings {
            backbone: Some("resnet50".into()),
            augment: true,
            ..with(&[Feature::Sift, Feature::Hsv, Feature::Sift])
        };
        assert_eq!(SvmSettings::try_from(given).unwrap(), plain);
    }

    #[test]
    fn impossible_settings_are_refused_by_name() {
        for (field, given) in [
            ("features", with(&[Feature::Llc, Feature::Hog])),
            ("Feature", pb::SvmSettings { features: vec![99], ..with(&[]) }),
            ("backbone", pb::SvmSettings { backbone: Some("../x".into()), ..with(&[]) }),
            ("words", pb::SvmSettings { words: Some(0), ..with(&[]) }),
            ("c ", pb::SvmSettings { c: Some(f64::NAN), ..with(&[]) }),
        ] {
            let refusal = SvmSettings::try_from(given).unwrap_err().to_string();
            assert!(refusal.starts_with(field), "{refusal}");
        }
    }
}
