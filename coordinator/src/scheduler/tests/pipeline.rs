//! Jobs that need other jobs.

use std::time::Duration;

use fieldmark_common::{
    Name,
    dataset::{Selection, Split},
    spec::{JobSpec, LabelSource, RegionletSpec, TrainSpec},
};
use fieldmark_proto::{JobState, JobStatus};

use super::world::{ROUNDS, World, job, pictures, spec};
use crate::scheduler::{Event, OptionChanges};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// A detector, its labels and a classifier.
pub fn jobs() -> Vec<(Name, JobSpec)> {
    let boxed = |split, count| pictures(Selection::Boxed(split), count);
    let detector = RegionletSpec {
        pictures: boxed(Split::Train, 300),
        test: Some(boxed(Split::Test, 200)),
        rounds: ROUNDS,
        seed: 0,
    };
    let source =
        LabelSource::Dataset { name: name("set"), pictures: pictures(Selection::All, 501) };
    let mut classifier = TrainSpec { is_run: true, ..spec() };
    classifier.settings.label_job = Some(name("boxes"));
    vec![
        (name("detector"), JobSpec::Regionlets(detector)),
        (name("boxes"), JobSpec::Label { detector: name("detector"), source }),
        (job(), JobSpec::Train(classifier)),
    ]
}

fn status(world: &World, job: &str) -> JobStatus {
    world.scheduler.status(&name(job)).unwrap()
}

/// Finishes the run, and returns the detector's weights.
pub fn finish(world: &mut World) -> String {
    assert_eq!(world.finish().detector_scores.unwrap().images, 200);
    assert_eq!(status(world, "boxes").labels.unwrap().images, 501);
    status(world, "detector").training.unwrap().weights_sha256.unwrap()
}

#[test]
fn a_run_shows_the_stage_of_the_job_that_it_waits_for() {
    let world = World::with(jobs(), 2, 1);
    let run = world.status();
    assert_eq!((run.state(), run.workers), (JobState::Running, 2));
    assert_eq!(run.stage.unwrap().name, "detector: gather (round 1)");
    assert_eq!(status(&world, "boxes").waiting_for(), "the job detector");
}

#[test]
fn cancelling_and_resuming_a_run_reach_its_own_jobs() {
    let mut world = World::with(jobs(), 2, 1);
    world.run_until(|world| status(world, "detector").step > 5);
    world.tell(Event::Cancel(job()));
    assert_eq!(
        ["detector", "boxes"].map(|job| status(&world, job).state()),
        [JobState::Cancelled; 2]
    );
    world.tell(Event::Resume { job: job(), options: OptionChanges::default() });
    assert!(status(&world, "detector").step > 5);
    assert_eq!(finish(&mut world), finish(&mut World::with(jobs(), 1, 1)));
}

#[test]
fn a_damaged_part_fails_the_run_with_its_cause_and_resuming_makes_it_again() {
    let mut world = World::with(jobs(), 1, 1);
    world.run_until(|world| status(world, "detector").step > 5);
    world.objects.retain(|key, _| !key.ends_with("carry"));
    world.run_until(|_| false);
    assert!(world.status().error().contains("damaged"), "{:?}", world.status());
    world.tell(Event::Resume { job: job(), options: OptionChanges::default() });
    assert_eq!(finish(&mut world), finish(&mut World::with(jobs(), 3, 1)));
}

#[test]
fn a_short_job_does_not_wait_for_a_long_training_which_loses_at_most_a_step() {
    for workers in 1..=4 {
        let mut world = World::with(jobs(), workers, 1);
        world.run_until(|world| world.status().step >= 3);
        let (_, label) = jobs().swap_remove(1);
        world.tell(Event::Submit {
            jobs: vec![(name("short"), label)],
            options: OptionChanges::default(),
        });
        world.run_until(|world| status(world, "short").has_ended());
        assert!((3..15).contains(&world.status().step), "{:?}", world.status());
        finish(&mut world);
    }
}

#[test]
fn two_trainings_on_one_worker_take_turns() {
    let mut world = World::new(1, 1);
    world.tell(Event::Submit {
        jobs: vec![(name("twin"), JobSpec::Train(spec()))],
        options: OptionChanges::default(),
    });
    let worker = *world.workers.keys().next().unwrap();
    while !status(&world, "twin").has_ended() && !world.status().has_ended() {
        world.pass(Duration::from_secs(4));
        world.pass(Duration::from_secs(4));
        let report = world.work(worker).unwrap();
        world.tell(Event::Reported(worker, report));
    }
    assert!(["job", "twin"].iter().all(|job| status(&world, job).step > 10));
}

#[test]
fn a_job_is_removed_with_its_own_and_not_while_it_is_needed() {
    let mut world = World::with(jobs(), 1, 1);
    let refusal =
        |world: &World, job| world.scheduler.removable(&name(job)).unwrap_err().to_string();
    assert!(refusal(&world, "job").contains("job is unfinished"));
    finish(&mut world);
    assert!(refusal(&world, "detector").contains("the job boxes needs detector"));
    world.tell(Event::Remove(job()));
    assert!(world.ledger.jobs.is_empty());
    let late = Event::Submit { jobs: jobs()[1..].to_vec(), options: OptionChanges::default() };
    assert!(
        world.scheduler.step(world.now, late).is_err() && world.scheduler.ledger().jobs.is_empty()
    );
}

#[test]
fn a_stream_of_new_jobs_does_not_starve_an_old_one() {
    let mut world = World::new(1, 1);
    let worker = *world.workers.keys().next().unwrap();
    for number in 0..200 {
        if number % 10 == 0 {
            let jobs = vec![(name(&number.to_string()), JobSpec::Train(spec()))];
            world.tell(Event::Submit { jobs, options: OptionChanges::default() });
        }
        world.pass(Duration::from_secs(2));
        world
            .work(worker)
            .into_iter()
            .for_each(|report| world.tell(Event::Reported(worker, report)));
    }
    assert!(world.status().step > 15, "{:?}", world.status());
}

#[test]
fn an_overdue_part_is_dealt_again_and_its_first_result_wins() {
    let mut world = World::with(jobs(), 2, 1);
    let (worker, slow) = Vec::from_iter(world.workers.keys().copied())
        .into_iter()
        .find_map(|worker| Some((worker, world.work(worker)?)))
        .unwrap();
    world.pass(Duration::from_secs(601));
    world.tell(Event::Reported(worker, slow));
    assert_eq!(status(&world, "detector").step, 1);
    finish(&mut world);
}
