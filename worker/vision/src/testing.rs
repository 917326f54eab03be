//! Drawn pictures for the tests.
