//! fieldmark's networks, tuned layers and optimisers.
