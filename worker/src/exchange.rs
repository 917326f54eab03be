//! Gradients on their way through the store. It needs no device, so it runs beside the arithmetic.
//!
//! An upload is several pieces, each with a request of its own, since one connection to a bucket
//! carries a small part of what a machine can.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::{Bytes, BytesMut};
use fieldmark_cnn::Piece;
use fieldmark_common::{
    Blob, Store, layout,
    settings::Precision,
    task::{Output, ReduceWork, Update, Upload},
};
use futures::future::try_join_all;
use tokio::sync::mpsc;

use crate::{fault::Fault, machine::Lease, network, tree};

/// The pieces of each of some updates in turn, summed over the lanes.
pub type Totals = mpsc::Receiver<Result<Vec<Bytes>, Fault>>;

#[derive(Clone)]
pub struct Exchange {
    pub store: Store,
    /// What we wrote for one round, by key, so that we need not read it back.
    own: Arc<Mutex<(u64, HashMap<String, Bytes>)>>,
}

impl Exchange {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), own: Arc::default() }
    }

    fn own(&self) -> MutexGuard<'_, (u64, HashMap<String, Bytes>)> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn forget(&self) {
        self.own().1.clear();
    }

    pub async fn upload(
        self,
        lease: Lease,
        round: u64,
        lanes: Range<u64>,
        pieces: Vec<Bytes>,
    ) -> Result<Upload, Fault> {
        let writes = (0..)
            .zip(pieces)
            .map(|(number, piece)| self.write(&lease, (round, lanes.start, number), piece));
        Ok(Upload { pieces: try_join_all(writes).await?, lanes })
    }

    pub async fn reduce(self, lease: Lease, work: ReduceWork) -> Result<Output, Fault> {
        let ReduceWork { round, precision, first_piece, uploads } = &work;
        let reduce = async |at: usize| {
            let number = first_piece + at as u64;
            self.write(
                &lease,
                (*round, 0, number),
                self.total(uploads, at, piece(number, *precision)).await?,
            )
            .await
        };
        Ok(Output::Written(try_join_all((0..pieces_of(uploads)?).map(reduce)).await?))
    }

    /// Starts at once, and stays two updates ahead of its reader.
    pub fn fetch(self, updates: Vec<Update>, precision: Precision) -> Totals {
        let (sender, totals) = mpsc::channel(1);
        tokio::spawn(async move {
            for update in updates {
                let total = async {
                    let pieces = (0..pieces_of(&update)?)
                        .map(|at| self.total(&update, at, piece(at as u64, precision)));
                    try_join_all(pieces).await
                };
                if sender.send(total.await).await.is_err() {
                    break;
                }
            }
        });
        totals
    }

    async fn write(
        &self,
        lease: &Lease,
        (round, lane, number): (u64, u64, u64),
        bytes: Bytes,
    ) -> Result<Blob, Fault> {
        let key = layout::piece(&lease.job, lease.task, round, lane, number);
        let blob = Blob::write(&self.store.unsynced(), key, bytes.clone()).await?;
        let (of_round, own) = &mut *self.own();
        if std::mem::replace(of_round, round) != round {
            own.clear();
        }
        own.insert(blob.key.clone(), bytes);
        Ok(blob)
    }

    /// The sum of the piece at `at` in each of the uploads.
    async fn total(&self, uploads: &[Upload], at: usize, piece: Piece) -> Result<Bytes, Fault> {
        let read = async |Upload { lanes, pieces }: &Upload| {
            let own = self.own().1.remove(&pieces[at].key);
            let bytes = match own {
                Some(bytes) => bytes,
                None => pieces[at].read(&self.store).await.map_err(Fault::Upload)?,
            };
            Ok::<_, Fault>((lanes.clone(), bytes))
        };
        let mut nodes = HashMap::<_, _>::from_iter(try_join_all(uploads.iter().map(read)).await?);
        let root = 0..uploads.last().ok_or(Fault::OutOfStep)?.lanes.end;
        let add = move |sum: &mut Bytes, term: &Bytes| {
            let mut bytes = BytesMut::from(std::mem::take(sum));
            piece.add(&mut bytes, term)?;
            *sum = bytes.freeze();
            Ok(())
        };
        tokio::task::spawn_blocking(move || {
            tree::sum(root, &mut |node| Ok(nodes.remove(node)), &add)
        })
        .await?
    }
}

fn piece(number: u64, precision: Precision) -> Piece {
    if number == 0 { Piece::Head } else { Piece::Values(network::precision(Some(precision))) }
}

fn pieces_of(uploads: &[Upload]) -> Result<usize, Fault> {
    let count = uploads.first().map(|upload| upload.pieces.len());
    count
        .filter(|&count| uploads.iter().all(|upload| upload.pieces.len() == count))
        .ok_or(Fault::OutOfStep)
}
