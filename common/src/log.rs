//! The numbered log of [records](Record) in the store.
//!
//! An entry is written with [`Store::create`], so each number has one author. A coordinator takes
//! over by writing its term under the next number; its predecessor then loses its next write and
//! stops. That needs no clock, but it does need that no number is ever freed: entries are never
//! deleted. Snapshots keep replay short.

use futures::future::try_join_all;

use crate::{
    document::{self, Document},
    layout,
    ledger::{Ledger, Record},
    store::{self, Created, Key, Store},
};

const SNAPSHOT_EVERY: u64 = 64;
/// A reader that finds this many new entries skips to a snapshot, and then asks for several at once.
const BEHIND: u64 = 4;
const AT_ONCE: u64 = 16;

impl Document for Record {
    const FORMAT: u32 = 1;
}

impl Document for Ledger {
    const FORMAT: u32 = 1;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Document(#[from] document::Error),
    #[error("another coordinator has taken over the store")]
    Fenced,
}

impl Error {
    /// Whether the store did not answer, and may do so later.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Store(store::Error::Request { .. }))
    }
}

#[derive(Clone)]
pub struct Log {
    store: Store,
    ledger: Ledger,
    next: u64,
}

impl Log {
    /// Replays the log from its newest readable snapshot.
    pub async fn open(store: &Store) -> Result<Self, Error> {
        let mut log = Self { store: store.clone(), ledger: Ledger::default(), next: 0 };
        log.skip_ahead().await?;
        log.refresh().await?;
        Ok(log)
    }

    async fn skip_ahead(&mut self) -> Result<(), Error> {
        for key in self.store.list(&layout::SNAPSHOTS.into()).await?.iter().rev() {
            let number = key.filename().and_then(|name| name.strip_suffix(".json")?.parse().ok());
            // Snapshots only save time, so a deleted or damaged one is passed over.
            if let Some(number) = number.filter(|&number| number > self.next)
                && let Some(bytes) = self.store.get_opt(key).await?
                && let Ok(ledger) = Ledger::decode(key, &bytes)
            {
                (self.ledger, self.next) = (ledger, number);
                break;
            }
        }
        Ok(())
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Reads the entries written since the last look.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        for look in 0.. {
            if look == BEHIND {
                self.skip_ahead().await?;
            }
            let keys = Vec::from_iter(
                (self.next..self.next + if look < BEHIND { 1 } else { AT_ONCE })
                    .map(layout::log_entry),
            );
            let entries = try_join_all(keys.iter().map(|key| self.store.get_opt(key))).await?;
            for (key, entry) in keys.iter().zip(entries) {
                let Some(bytes) = entry else { return Ok(()) };
                self.ledger.apply(Record::decode(key, &bytes)?);
                self.next += 1;
            }
        }
        Ok(())
    }

    /// Where the next entry goes.
    pub fn next_key(&self) -> Key {
        layout::log_entry(self.next)
    }

    /// Writes the next entry. After [`Error::Store`], it is safe to call again with the same record.
    pub async fn append(&mut self, record: &Record) -> Result<(), Error> {
        match self.store.create(&self.next_key(), record.encode()).await? {
            Created::Ours => self.ledger.apply(record.clone()),
            Created::Theirs(_) => return Err(Error::Fenced),
        };
        self.next += 1;
        if self.next.is_multiple_of(SNAPSHOT_EVERY)
            && let Err(error) = self.snapshot().await
        {
            tracing::warn!("cannot write a snapshot of the log: {error}");
        }
        Ok(())
    }

    async fn snapshot(&self) -> Result<(), store::Error> {
        self.store.put(&layout::snapshot(self.next), self.ledger.encode()).await?;
        self.store.delete(&layout::snapshot(self.next.saturating_sub(2 * SNAPSHOT_EVERY))).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Term;

    fn term(number: u64) -> Record {
        let (address, certificate) = (format!("host:{number}"), String::new());
        Record::Term(Term { number, address, certificate, embedded: number > 1, nonce: 0 })
    }

    #[tokio::test]
    async fn a_successor_fences_its_predecessor() {
        let store = Store::in_memory();
        let mut old = Log::open(&store).await.unwrap();
        old.append(&term(1)).await.unwrap();
        Log::open(&store).await.unwrap().append(&term(2)).await.unwrap();
        assert!(matches!(old.append(&term(3)).await, Err(Error::Fenced)));
    }

    #[tokio::test]
    async fn replay_gives_the_writers_ledger_even_past_a_damaged_snapshot() {
        let store = Store::in_memory();
        let mut log = Log::open(&store).await.unwrap();
        let mut idle = log.clone();
        for number in 1..=3 * SNAPSHOT_EVERY + 5 {
            log.append(&term(number)).await.unwrap();
        }
        let snapshots = store.list(&layout::SNAPSHOTS.into()).await.unwrap();
        assert_eq!(snapshots.len(), 2);
        // A reader that is far behind does not read every entry.
        store.put(&layout::log_entry(30), "{").await.unwrap();
        idle.refresh().await.unwrap();
        assert_eq!(idle.ledger(), log.ledger());
        assert_eq!(Log::open(&store).await.unwrap().ledger(), log.ledger());
        store.put(&snapshots[1], "{").await.unwrap();
        assert_eq!(Log::open(&store).await.unwrap().ledger(), log.ledger());
        assert!(log.ledger().has_cluster);
    }

    #[tokio::test]
    async fn a_newer_format_asks_for_an_upgrade() {
        let store = Store::in_memory();
        store.put(&layout::log_entry(0), r#"{"format":2,"body":[]}"#).await.unwrap();
        let error = Log::open(&store).await.err().unwrap();
        assert!(error.to_string().contains("upgrade"), "{error}");
    }
}
