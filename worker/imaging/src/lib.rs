//! Boxes, decoding, crop samplers and test views.
