//! Reads folders of photos and packs them into fieldmark datasets.
