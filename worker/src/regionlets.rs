//! The two tasks of a round of the Regionlets' training.

use bytes::Bytes;
use fieldmark_common::{Digest, document::Document, model::DetectorCard, task::MapWork};
use fieldmark_vision::training::{self, Example, ROUNDS, Recipe};

use crate::{
    fault::Fault,
    machine::{Lease, Machine, Remainder, write},
    mapper::Item,
};

/// The recipe, and the last round's state.
fn so_far(machine: &Machine, work: &MapWork) -> Result<(Recipe, Bytes), Fault> {
    let recipe = Recipe { seed: work.seed, images: work.pictures.ok_or(Fault::OutOfStep)?.count };
    Ok((recipe, machine.parts(work.model.as_slice())?.pop().unwrap_or_default()))
}

pub fn gather(
    machine: &Machine,
    lease: &Lease,
    work: &MapWork,
    items: &[Item],
) -> Result<Remainder, Fault> {
    let (recipe, state) = so_far(machine, work)?;
    let carry = machine.parts(&work.inputs)?.pop().unwrap_or_default();
    let examples = items.iter().map(|item| {
        Some(Example { id: item.id.into(), jpeg: &item.jpeg, object: item.sample.packed_box()? })
    });
    let examples = examples.collect::<Option<Vec<_>>>().ok_or(Fault::OutOfStep)?;
    let gathered = training::gather(&recipe, work.round, &state, &carry, &examples)?;
    Ok(write(
        &machine.store,
        vec![
            (lease.part("samples.bin"), gathered.samples.into()),
            (lease.part("carry.bin"), gathered.carry.into()),
        ],
    ))
}

pub fn fit(machine: &Machine, lease: &Lease, work: &MapWork) -> Result<Remainder, Fault> {
    let (recipe, state) = so_far(machine, work)?;
    let samples = machine.parts(&work.inputs)?;
    let state = training::fit(
        &recipe,
        work.round,
        &state,
        &Vec::from_iter(samples.iter().map(|part| &part[..])),
    )?;
    if work.round + 1 < ROUNDS {
        return Ok(write(&machine.store, vec![(lease.part("state.bin"), state.into())]));
    }
    let (digest, card) =
        (Digest::of(&state), |weights| DetectorCard { weights, network: None }.encode());
    Ok(machine.write_model(lease, ("regionlets.bin", state), digest, card))
}
