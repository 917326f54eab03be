//! fieldmark's worker: tasks, data loading and gradient exchange.
