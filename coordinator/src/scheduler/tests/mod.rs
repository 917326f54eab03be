mod pipeline;
mod scale;
mod storm;
mod svm;
mod watching;
mod world;

use std::time::Duration;

use fieldmark_common::{
    spec::JobSpec,
    task::{Failure, FailureKind, Report},
};
use fieldmark_proto::JobState;

use self::world::{World, job, spec, submit};
use super::{Event, OptionChanges, WorkerId};

const FIRST: WorkerId = WorkerId(1);
const SECOND: WorkerId = WorkerId(2);

fn at_step(step: u64) -> impl Fn(&World) -> bool {
    move |world| world.status().step >= step
}

fn fail_next_task(world: &mut World, worker: WorkerId, kind: FailureKind) {
    let report = world.work(worker).unwrap();
    let outcome = Err(Failure { kind, message: "it broke".into() });
    world.tell(Event::Reported(worker, Report { outcome, ..report }));
}

#[test]
fn any_number_of_workers_gives_the_same_weights_and_at_most_one_a_lane_trains() {
    for workers in 1..=6 {
        assert_eq!(World::new(workers as usize, workers).finish().workers, workers.min(4));
    }
}

#[test]
fn a_worker_alone_moves_no_gradient_through_the_store() {
    let mut world = World::new(1, 1);
    world.finish();
    assert_eq!(world.uploads, 0);
}

#[test]
fn a_job_waits_for_its_workers_and_says_so() {
    let mut world = World::new(2, 3);
    assert_eq!(world.status().state(), JobState::Queued);
    assert_eq!(world.status().waiting_for(), "3 free workers, of which it has 2");
    world.add_worker();
    assert_eq!(world.finish().workers, 3);
}

#[test]
fn a_newcomer_joins_a_running_job() {
    let mut world = World::new(1, 1);
    world.run_until(at_step(3));
    world.add_worker();
    assert_eq!(world.finish().workers, 2);
}

#[test]
fn a_lost_worker_costs_only_its_lanes_of_the_current_round() {
    let mut world = World::new(2, 2);
    world.run_until(at_step(10));
    world.kill(SECOND);
    assert_eq!((world.status().step, world.status().workers), (10, 1));
    world.finish();
}

#[test]
fn late_result_from_expired_lease_is_refused() {
    let mut world = World::new(2, 2);
    let late = world.work(SECOND).unwrap();
    world.now += Duration::from_secs(6);
    world.tell(Event::Heard(FIRST));
    world.tell(Event::Tick);
    assert!(!world.workers.contains_key(&SECOND));
    world.tell(Event::Reported(SECOND, late));
    let own = world.work(FIRST).unwrap();
    world.tell(Event::Reported(FIRST, own));
    assert_eq!(world.status().step, 0);
    world.finish();
}

#[test]
fn old_gradients_and_checkpoints_are_deleted_as_the_job_runs() {
    let mut world = World::new(2, 2);
    world.run_until(at_step(20));
    let count = |word| world.objects.keys().filter(|key| key.contains(word)).count();
    assert_eq!(count("checkpoint"), 2);
    assert!(count("exchange") <= 8, "{:?}", world.objects);
}

#[test]
fn a_damaged_checkpoint_falls_back_to_the_one_before() {
    let mut world = World::new(1, 1);
    world.run_until(|world| world.ledger.jobs[&job()].checkpoints.len() == 2);
    let [older, newer] = world.ledger.jobs[&job()].checkpoints.clone().try_into().unwrap();
    world.objects.remove(&newer.blob.key);
    world.restart(false);
    world.add_worker();
    world.run_until(|world| world.status().step < newer.round);
    assert_eq!(world.status().step, older.round);
    world.finish();
}

#[test]
fn a_replica_that_goes_wrong_at_any_step_leaves_no_trace() {
    for (step, worker) in (1..19).flat_map(|step| [(step, FIRST), (step, SECOND)]) {
        let mut world = World::new(2, 2);
        world.run_until(at_step(step));
        world.workers.get_mut(&worker).unwrap().replica.as_mut().unwrap().weights ^= 1;
        world.finish();
    }
}

#[test]
fn workers_that_die_one_by_one_with_different_lanes_do_not_fail_the_job() {
    let mut world = World::new(4, 4);
    for worker in (1..=4).rev() {
        world.kill(WorkerId(worker));
        world.pass(Duration::from_secs(1));
    }
    world.add_worker();
    world.finish();
}

#[test]
fn a_worker_that_keeps_failing_rests_for_longer_each_time() {
    let mut world = World::new(1, 1);
    let mut failures = 0;
    for _ in 0..600 {
        if world.status().workers == 1 {
            fail_next_task(&mut world, FIRST, FailureKind::Store);
            failures += 1;
        }
        assert_eq!(world.status().waiting_for(), "the store: it broke");
        world.pass(Duration::from_millis(100));
    }
    assert_eq!(failures, 7);
    world.finish();
}

#[test]
fn divergence_that_shows_only_in_testing_still_keeps_the_checkpoints() {
    let mut world = World::new(1, 1);
    world.run_until(|world| world.ledger.jobs[&job()].model.is_some());
    fail_next_task(&mut world, FIRST, FailureKind::Diverged);
    assert!(world.status().error().contains("is kept"));
    assert_eq!(world.objects.keys().filter(|key| key.contains("checkpoint")).count(), 2);
}

#[test]
fn divergence_fails_the_job_and_keeps_only_proven_checkpoints() {
    let mut world = World::new(1, 1);
    world.run_until(|world| world.status().checkpoint_step.is_some());
    let good = world.status().checkpoint_step;
    // The next checkpoint is written, and then the loss on its weights is NaN.
    world.run_until(|world| world.workers[&FIRST].orders.len() == 2);
    let written = world.work(FIRST).unwrap();
    world.tell(Event::Reported(FIRST, written));
    fail_next_task(&mut world, FIRST, FailureKind::Diverged);
    let status = world.status();
    assert_eq!((status.state(), status.checkpoint_step), (JobState::Failed, good));
    assert!(status.error().contains("lower --lr"), "{status:?}");
}

#[test]
fn a_task_that_kills_its_workers_fails_the_job_and_spares_the_rest() {
    let mut world = World::new(0, 1);
    for _ in 0..4 {
        world.add_worker();
        world.pass(Duration::from_secs(1));
        world.kill(*world.workers.keys().next().unwrap());
    }
    assert_eq!(world.status().state(), JobState::Failed);
    world.add_worker();
    world.tell(Event::Resume { job: job(), options: OptionChanges::default() });
    world.finish();
}

#[test]
fn losing_a_whole_fleet_at_once_does_not_fail_the_job() {
    let mut world = World::new(8, 8);
    (1..=8).for_each(|worker| world.kill(WorkerId(worker)));
    assert_eq!(world.status().waiting_for(), "a free worker");
    world.add_worker();
    world.finish();
}

#[test]
fn a_failed_checkpoint_does_not_cost_the_only_replica() {
    let mut world = World::new(1, 1);
    world.run_until(|world| world.workers[&FIRST].orders.len() == 2);
    let step = world.status().step;
    fail_next_task(&mut world, FIRST, FailureKind::Store);
    assert!(step > 0 && world.status().step == step);
    world.finish();
}

#[test]
fn stopping_checkpoints_and_an_embedded_successor_waits_to_be_asked() {
    let mut world = World::new(2, 2);
    world.run_until(at_step(4));
    world.tell(Event::Stop);
    world.run_until(|world| world.scheduler.has_stopped());
    world.restart(true);
    world.add_worker();
    assert_eq!((world.status().state(), world.status().step), (JobState::Queued, 5));
    world.tell(Event::Watch(job()));
    world.finish();
}

#[test]
fn a_cancelled_job_frees_its_workers_and_the_same_submission_resumes_it() {
    let mut world = World::new(2, 2);
    world.run_until(at_step(10));
    world.tell(Event::Cancel(job()));
    assert_eq!((world.status().state(), world.status().workers), (JobState::Cancelled, 0));
    world.tell(submit(spec(), OptionChanges::default()));
    assert!(world.status().step > 0);
    world.finish();
}

#[test]
fn the_same_name_with_other_settings_is_refused_with_the_differences() {
    let mut other = spec();
    (other.settings.epochs, other.settings.seed) = (4, 9);
    let submit = submit(other, OptionChanges::default());
    let refusal = World::new(0, 1).scheduler.step(Duration::ZERO, submit).unwrap_err().to_string();
    assert!(refusal.contains("--epochs was 3, now 4; --seed was 0, now 9"), "{refusal}");
}

#[test]
fn a_successor_adopts_a_surviving_replica_and_repeats_no_step() {
    let mut world = World::new(3, 3);
    world.tell(Event::Resume {
        job: job(),
        options: OptionChanges { checkpoint_seconds: Some(3600), ..Default::default() },
    });
    world.run_until(at_step(15));
    world.restart(false);
    world.add_worker();
    std::mem::take(&mut world.cut_off).into_iter().for_each(|worker| world.connect(worker));
    assert!(world.status().step >= 14, "{:?}", world.status());
    world.finish();
}

#[test]
fn a_draining_worker_leaves_between_rounds_and_the_last_one_saves_first() {
    let mut world = World::new(2, 2);
    world.tell(Event::Resume {
        job: job(),
        options: OptionChanges { checkpoint_seconds: Some(3600), ..Default::default() },
    });
    world.run_until(at_step(5));
    world.tell(Event::Draining(SECOND));
    world.run_until(|world| world.workers.len() == 1);
    assert_eq!((world.status().step, world.status().checkpoint_step), (6, None));
    world.tell(Event::Draining(FIRST));
    world.run_until(|world| world.workers.is_empty());
    assert_eq!(
        (world.status().checkpoint_step, world.status().waiting_for()),
        (Some(7), "a free worker")
    );
    world.add_worker();
    world.finish();
}

#[test]
fn a_worker_that_hangs_with_its_heart_beating_is_left_behind_in_any_stage() {
    let is_testing = |world: &World| world.ledger.jobs[&job()].parts.contains_key(&0);
    for hang_when in [&at_step(3) as &dyn Fn(&World) -> bool, &is_testing] {
        let mut world = World::new(2, 2);
        world.run_until(hang_when);
        world.workers.get_mut(&SECOND).unwrap().hangs = true;
        let hung = world.now;
        world.finish();
        assert!((20..45).contains(&(world.now - hung).as_secs()), "{:?}", world.now - hung);
    }
}

#[test]
fn a_task_that_hangs_every_worker_fails_the_job_and_spares_the_rest() {
    let mut one_lane = spec();
    one_lane.settings.lanes = 1;
    let mut world = World::with(vec![(job(), JobSpec::Train(one_lane))], 1, 1);
    world.run_until(at_step(3));
    (0..6).for_each(|_| world.add_worker());
    (0..100).for_each(|_| world.pass(Duration::from_secs(20)));
    assert!(world.status().error().contains("hung"), "{:?}", world.status());
    // The first took the only replica with it, and four more hang on the checkpoint's step.
    assert_eq!(world.workers.values().filter(|worker| worker.orders.is_empty()).count(), 2);
}

#[test]
fn the_number_of_unfinished_jobs_is_limited() {
    let mut world = World::new(0, 1);
    let mut submit = |number: usize| {
        let jobs = vec![(number.to_string().parse().unwrap(), JobSpec::Train(spec()))];
        world
            .scheduler
            .step(Duration::ZERO, Event::Submit { jobs, options: OptionChanges::default() })
            .is_ok()
    };
    assert_eq!((1..).find(|&number| !submit(number)), Some(2000));
    assert!(submit(1));
}
