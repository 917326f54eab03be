//! What fieldmark's clients, coordinator and workers share.
