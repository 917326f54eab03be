//! What more workers, and unequal ones, do to a job.

use std::time::Duration;

use fieldmark_common::{
    dataset::{Selection, Split},
    spec::JobSpec,
    task::{Order, Work},
};

use super::{
    FIRST, SECOND, at_step,
    world::{World, job, pictures, spec, wide},
};
use crate::scheduler::WorkerId;

fn next_work(world: &World, worker: WorkerId) -> Option<&Work> {
    match world.workers[&worker].orders.front()? {
        Order::Task(task) => Some(&task.work),
        Order::Release => None,
    }
}

#[test]
fn many_workers_reduce_a_piece_each_and_a_lost_ones_pieces_go_to_the_others() {
    let mut world = World::with(wide(), 6, 6);
    world.run_until(|world| matches!(next_work(world, FIRST), Some(Work::Reduce(_))));
    world.kill(FIRST);
    world.run_until(at_step(2));
    let Some(Work::Train(work)) = next_work(&world, SECOND) else { panic!("no round follows") };
    assert!(matches!(&work.updates[0][..], [whole] if whole.lanes == (0..6)));
    world.finish();
}

#[test]
fn a_worker_that_would_slow_the_job_is_left_out_until_the_others_are_gone() {
    let mut world = World::new(2, 1);
    world.workers.get_mut(&SECOND).unwrap().lane_seconds = Some(50.0);
    world.run_until(at_step(6));
    let status = world.status();
    assert!(status.workers == 1 && status.advice().contains("leaves out 1 of 2"), "{status:?}");
    world.kill(FIRST);
    world.finish();
}

#[test]
fn an_exchange_that_costs_more_than_it_saves_is_given_up_unless_workers_were_asked_for() {
    for (min_workers, workers) in [(1, 1), (4, 4)] {
        let mut world = World::new(6, min_workers);
        world.workers.values_mut().for_each(|worker| worker.lane_seconds = Some(0.01));
        world.run_until(at_step(8));
        let status = world.status();
        assert!(
            status.workers == workers && status.advice().contains("a job with --sync-every"),
            "{status:?}"
        );
        world.pass(Duration::from_secs(1));
        world.finish();
    }
}

#[test]
fn a_job_with_fewer_lanes_than_workers_says_so_from_the_start() {
    assert!(World::new(8, 1).status().advice().contains("--nodes 8"));
    assert_eq!(World::new(4, 1).status().advice, None);
}

#[test]
fn each_worker_maps_runs_of_neighbouring_parts() {
    let mut long = spec();
    long.test = Some(pictures(Selection::Labelled(Split::Test), 128 * 400));
    let mut world = World::with(vec![(job(), JobSpec::Train(long))], 4, 4);
    world.run_until(|world| world.ledger.jobs[&job()].model.is_some());
    let mut starts = Vec::new();
    for done in 1..95 {
        world.run_until(|world| {
            world.status().stage.unwrap().done >= 4 * done && next_work(world, SECOND).is_some()
        });
        let Some(Work::Map(work)) = next_work(&world, SECOND) else { panic!("it maps") };
        starts.push(work.part.start / 128);
    }
    assert!(starts.chunk_by(|a, b| b.wrapping_sub(*a) <= 2).count() <= 2, "{starts:?}");
}
