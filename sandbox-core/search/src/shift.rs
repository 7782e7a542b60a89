//! Work on a stretch of items by several threads, with the results in the items' order.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Up to this many items, starting threads costs more than it saves.
const FEW: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Shift {
    threads: usize,
    items: usize,
}

impl Shift {
    /// The first, which is all that a small job takes.
    pub(crate) fn alone() -> Self {
        Self { threads: 1, items: FEW }
    }

    pub(crate) fn together(most_threads: usize) -> Self {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(most_threads);
        Self { threads, items: usize::MAX }
    }

    /// Has each thread put items through a `worker` of its own, until they run out or the results
    /// weigh more than `most`. No item is taken and then left out.
    pub(crate) fn work<T, R: Send, W: FnMut(T) -> Option<R>>(
        self,
        items: impl Iterator<Item = T> + Send,
        worker: impl Fn() -> W + Sync,
        weigh: impl Fn(&R) -> usize + Sync,
        most: usize,
    ) -> impl Iterator<Item = R> {
        let (items, weight) = (Mutex::new(items.take(self.items).enumerate()), AtomicUsize::new(0));
        let next = || match weight.load(Ordering::Relaxed) <= most {
            true => items.lock().ok()?.next(),
            false => None,
        };
        let toil = || {
            let mut work = worker();
            let results = std::iter::from_fn(next).filter_map(|(index, item)| {
                let result = work(item)?;
                weight.fetch_add(weigh(&result).min(most + 1), Ordering::Relaxed);
                Some((index, result))
            });
            results.collect::<Vec<_>>()
        };
        let mut results = thread::scope(|scope| {
            // A sandbox at its limit on processes does with fewer.
            let start = |_| thread::Builder::new().spawn_scoped(scope, toil);
            let others: Vec<_> = (1..self.threads).flat_map(start).collect();
            let mut results = toil();
            for other in others {
                results
                    .extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        results.sort_unstable_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result)
    }
}
