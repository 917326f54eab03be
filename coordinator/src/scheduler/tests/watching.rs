//! Validation, and what the scheduler says of its cluster.

use fieldmark_common::spec::JobSpec;

use super::world::{World, job, spec, submit, validated};
use crate::scheduler::{OptionChanges, WorkerId};

fn validating(workers: usize) -> World {
    World::with(vec![(job(), JobSpec::Train(validated()))], workers, 1)
}

#[test]
fn the_model_is_of_the_best_epoch_on_any_number_of_workers() {
    for workers in 1..5 {
        let training = validating(workers).finish().training.unwrap();
        assert_eq!((training.validations.len(), training.best.unwrap().epoch), (3, 2));
    }
}

#[test]
fn the_last_epoch_stands_in_for_a_best_one_whose_weights_are_lost() {
    let mut world = validating(2);
    world.run_until(|world| world.ledger.jobs[&job()].validations.len() == 2);
    let best = world.ledger.jobs[&job()].best_checkpoint.clone().unwrap();
    world.objects.remove(&best.blob.key);
    world.run_until(|_| false);
    let (kept, last) =
        (world.status().training.unwrap(), World::new(1, 1).finish().training.unwrap());
    assert_eq!((kept.best.unwrap().epoch, kept.weights_sha256), (3, last.weights_sha256));
}

#[test]
fn a_job_from_before_validation_is_the_same_job_when_it_is_submitted_again() {
    let mut world = World::new(1, 1);
    world.tell(submit(validated(), OptionChanges::default()));
    assert_eq!(world.ledger.jobs[&job()].spec, JobSpec::Train(spec()));
}

#[test]
fn a_death_and_a_takeover_are_shown_with_their_recoveries() {
    let mut world = World::new(2, 2);
    world.run_until(|world| world.status().step == 3);
    let calm = world.scheduler.overview(1);
    assert_eq!((calm.job_counts["running"], calm.incident_count), (1, 0));
    assert!(calm.workers.iter().map(|worker| worker.job()).eq(["job"; 2]));

    world.kill(WorkerId(2));
    let hit = world.scheduler.overview(1);
    assert_eq!(hit.incidents[0].cause, "worker 2 died or fell silent");
    assert_eq!((hit.workers.len(), hit.incidents[0].recovery_seconds), (1, None));
    world.run_until(|world| world.status().step == 4);
    assert!(world.scheduler.overview(1).incidents[0].recovery_seconds > Some(0.0));

    world.restart(false);
    world.add_worker();
    world.finish();
    let after = world.scheduler.overview(1);
    assert_eq!((after.term, after.job_counts["done"], after.incident_count), (2, 1, 1));
    assert!(after.incidents[0].recovery_seconds.is_some());
}
