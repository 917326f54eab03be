//! Validation, and what the scheduler says of its cluster.

use fieldmark_common::spec::JobSpec;

use super::world::{World, job, spec, submit, validated};
use crate::scheduler::{Event, OptionChanges, WorkerId};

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

/// With no checkpoints by the clock.
fn at_the_end_of(epoch: u64, workers: usize) -> World {
    let mut world =
        World::with(vec![(job(), JobSpec::Train(validated()))], workers, workers as u32);
    let options = OptionChanges { checkpoint_seconds: Some(3600), ..Default::default() };
    world.tell(Event::Resume { job: job(), options });
    world.run_until(|world| world.status().step == 7 * epoch);
    world
}

#[test]
fn a_stop_or_a_drain_in_the_middle_of_validation_loses_no_step_and_does_not_wait_for_its_end() {
    for epoch in [1, 3] {
        for event in [Event::Stop, Event::Draining(WorkerId(1))] {
            let mut world = at_the_end_of(epoch, 1);
            world.tell(event.clone());
            world.run_until(|world| world.status().workers == 0);
            let status = world.status();
            assert_eq!(status.checkpoint_step, Some(7 * epoch));
            assert_eq!(status.training.unwrap().validations.len() as u64, epoch - 1);
            if matches!(event, Event::Stop) {
                assert!(world.scheduler.has_stopped());
                world.restart(false);
            }
            world.add_worker();
            world.finish();
        }
    }
}

#[test]
fn an_epoch_of_replicas_that_turn_out_to_differ_is_validated_again() {
    let mut world = at_the_end_of(1, 2);
    world.run_until(|world| world.status().step == 9);
    world.workers.get_mut(&WorkerId(2)).unwrap().replica.as_mut().unwrap().weights ^= 1;
    world.finish();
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
