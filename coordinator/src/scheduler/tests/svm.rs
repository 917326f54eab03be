//! The job that fits SVMs on frozen features.

use std::time::Duration;

use fieldmark_common::{
    Name,
    dataset::{Selection, Split},
    settings::Feature,
    spec::{JobSpec, SvmSpec},
};
use fieldmark_proto as pb;

use super::world::{World, job, pictures, spec};
use crate::scheduler::{Refusal, plan};

fn svm(features: &[Feature], backbone: &str) -> JobSpec {
    let features = features.iter().map(|&feature| feature.into()).collect();
    let settings =
        pb::SvmSettings { features, backbone: Some(backbone.into()), ..Default::default() };
    JobSpec::Svm(SvmSpec {
        pictures: pictures(Selection::TrainAndValidation, 2040),
        test: Some(pictures(Selection::Labelled(Split::Test), 300)),
        classes: 102,
        settings: settings.try_into().unwrap(),
    })
}

pub fn jobs() -> Vec<(Name, JobSpec)> {
    vec![(job(), svm(&[Feature::Sift, Feature::Cnn], "resnet18"))]
}

/// Finishes the job, and returns its weights.
pub fn finish(world: &mut World) -> String {
    world.run_until(|_| false);
    let status = world.status();
    assert_eq!(status.scores.map(|scores| scores.images), Some(300), "{status:?}");
    assert!(world.objects.keys().all(|key| key.ends_with(".json")), "{:?}", world.objects);
    status.training.unwrap().weights_sha256.unwrap()
}

#[test]
fn only_hand_made_features_have_stages_for_vocabularies() {
    let stages = |feature| {
        let stages = plan::stages(&svm(&[feature], "resnet18"));
        Vec::from_iter(stages.iter().map(|stage| format!("{stage} {}", stage.parts))).join(", ")
    };
    assert_eq!(stages(Feature::Cnn), "encode 16, solve 2, merge 1, predict 3, score 1");
    assert_eq!(stages(Feature::Llc), format!("sample 8, cluster 1, {}", stages(Feature::Cnn)));
}

#[test]
fn a_backbone_is_waited_for_and_then_kept_from_removal() {
    let network: Name = "network".parse().unwrap();
    let jobs =
        vec![(network.clone(), JobSpec::Train(spec())), (job(), svm(&[Feature::Cnn], "network"))];
    let mut world = World::with(jobs, 2, 1);
    assert_eq!(world.status().waiting_for(), "the job network");
    finish(&mut world);
    assert!(matches!(world.scheduler.removable(&network), Err(Refusal::Needed { .. })));
}

#[test]
fn parts_that_were_in_the_store_do_not_make_slow_ones_look_hung() {
    let mut world = World::with(vec![(job(), svm(&[Feature::Cnn], "resnet18"))], 2, 1);
    world.run_until(|world| world.ledger.jobs[&job()].parts.contains_key(&0));
    (0..300).for_each(|_| world.pass(Duration::from_secs(1)));
    assert_eq!(world.status().workers, 2);
    finish(&mut world);
}
