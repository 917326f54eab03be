//! Makes a model of every class's SVM.

use crate::{
    Error, Kind, Method, Model, calibration,
    model::{Body, Term},
    part::Machine,
    sparse::Sparse,
    training_set::{Reader, TrainingSet},
    vector::add_scaled,
};

/// `machines` are in the order of their classes.
pub(crate) fn merge(
    set: &TrainingSet,
    method: Method,
    mean_distances: &[f32],
    machines: &[Machine],
    read: &mut Reader,
) -> Result<Model, Error> {
    let mut seen = vec![false; set.classes];
    (0..set.examples.len()).for_each(|row| seen[set.class(row)] = true);
    let trained: Vec<_> = machines.iter().filter(|machine| seen[machine.class]).collect();
    let probes: Vec<_> = (set.probes.iter().enumerate())
        .map(|(probe, &row)| {
            let decisions = trained.iter().map(|machine| machine.probed[probe]).collect();
            (decisions, trained.partition_point(|machine| machine.class < set.class(row)))
        })
        .collect();

    let (support, terms) = match method {
        Method::Kernel => kernel_terms(set, mean_distances, machines, read)?,
        Method::Linear => {
            let planes = set.layout.spans().map(|(_, span)| {
                let planes: Vec<_> =
                    machines.iter().map(|it| &it.coefficients[span.clone()]).collect();
                Term::Planes(Sparse::new(&planes.concat()))
            });
            (Vec::new(), planes.collect())
        }
    };
    let duals: Vec<_> = (machines.iter())
        .flat_map(|machine| support.iter().map(|&row| machine.coefficients[row]))
        .collect();
    Model::new(Body {
        layout: set.layout.clone(),
        method,
        weights: machines.iter().map(|machine| machine.weights.clone()).collect(),
        biases: machines.iter().map(|it| seen[it.class].then_some(it.bias)).collect(),
        sharpness: calibration::sharpness(&probes),
        support: support.len(),
        duals: Sparse::new(&duals),
        terms,
    })
}

/// The support rows that the model keeps, and each channel's term. A linear channel keeps none: its
/// rows are summed into a plane for each class.
fn kernel_terms(
    set: &TrainingSet,
    mean_distances: &[f32],
    machines: &[Machine],
    read: &mut Reader,
) -> Result<(Vec<usize>, Vec<Term>), Error> {
    let layout = &set.layout;
    let mut support = Vec::new();
    let mut kept: Vec<(Sparse, Vec<f32>)> = layout.spans().map(|_| Default::default()).collect();
    for (page, rows) in set.pages.iter().enumerate() {
        for (row, values) in rows.clone().zip(set.read(page, read)?.chunks_mut(layout.length)) {
            if machines.iter().all(|machine| machine.coefficients[row] == 0.0) {
                continue;
            }
            support.push(row);
            for (nth, ((channel, span), (rows, planes))) in
                layout.spans().zip(&mut kept).enumerate()
            {
                let values = &mut values[span];
                channel.kind.normalise(values);
                if channel.kind != Kind::Linear {
                    rows.extend(values);
                    continue;
                }
                planes.resize(machines.len() * channel.length, 0.0);
                for (plane, machine) in planes.chunks_mut(channel.length).zip(machines) {
                    if machine.coefficients[row] != 0.0 {
                        add_scaled(plane, machine.weights[nth] * machine.coefficients[row], values);
                    }
                }
            }
        }
    }
    let terms = (layout.channels.iter().zip(kept).zip(mean_distances))
        .map(|((channel, (rows, mut planes)), &mean_distance)| {
            if channel.kind == Kind::Linear || support.is_empty() {
                planes.resize(machines.len() * channel.length, 0.0);
                Term::Planes(Sparse::new(&planes))
            } else {
                Term::Kernel { mean_distance, rows }
            }
        })
        .collect();
    if layout.channels.iter().all(|channel| channel.kind == Kind::Linear) {
        support.clear();
    }
    Ok((support, terms))
}
