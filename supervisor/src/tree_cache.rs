//! Keeps staged trees for later jobs, within bounds.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use stillmade_protocol::{
    Digest,
    supervisor::{TrimCache, Trimmed},
};

use crate::{
    error::{Result, blocking},
    staging::{self, Owner, StagedTree, discard},
};

/// The cache drops its oldest trees beyond these bounds, each a number of trees and of bytes. A tree
/// that a run uses stays on disk until the run ends.
const TREE_BOUNDS: (usize, u64) = (128, 4 << 30);
/// Layers share files, so they take much less than the sum of their sizes.
const LAYER_BOUNDS: (usize, u64) = (32, 12 << 30);

/// Staged trees with the time of their last use, oldest first.
#[derive(Default)]
pub struct TreeCache(Mutex<VecDeque<(Arc<StagedTree>, Instant)>>);

impl TreeCache {
    pub fn get(&self, digest: Digest, owner: Owner) -> Option<Arc<StagedTree>> {
        let mut trees = self.0.lock().expect("a panic aborts");
        let index = trees.iter().position(|(it, _)| (it.digest, it.owner) == (digest, owner))?;
        let (tree, _) = trees.remove(index)?;
        trees.push_back((tree.clone(), Instant::now()));
        Some(tree)
    }

    pub fn insert(&self, tree: Arc<StagedTree>) {
        let is_layer = tree.owner == Owner::LAYER;
        let (max_trees, max_bytes) = if is_layer { LAYER_BOUNDS } else { TREE_BOUNDS };
        let mut trees = self.0.lock().expect("a panic aborts");
        trees.push_back((tree, Instant::now()));
        let (mut count, mut bytes) = (0, 0);
        for index in (0..trees.len()).rev() {
            if (trees[index].0.owner == Owner::LAYER) == is_layer {
                (count, bytes) = (count + 1, bytes + trees[index].0.disk_bytes);
                if count > max_trees || bytes > max_bytes {
                    discard(trees.remove(index));
                }
            }
        }
    }

    pub async fn trim(&self, TrimCache { bytes, idle_seconds }: TrimCache) -> Result<Trimmed> {
        let max_idle = idle_seconds.map_or(Duration::MAX, Duration::from_secs);
        let (mut removed, mut freed_bytes, mut surely_freed) = (Vec::new(), 0, 0);
        self.0.lock().expect("a panic aborts").retain(|(tree, used_at)| {
            // Dropping a tree that a run still uses would free nothing.
            let goes = Arc::strong_count(tree) == 1
                && (surely_freed < bytes.unwrap_or(0) || used_at.elapsed() >= max_idle);
            if goes {
                freed_bytes += tree.disk_bytes;
                // A layer's files may all be shared with a layer that stays.
                surely_freed += if tree.owner == Owner::LAYER { 0 } else { tree.disk_bytes };
                removed.push(tree.clone());
            }
            !goes
        });
        blocking(move || {
            drop(removed);
            Ok(Trimmed { freed_bytes, staged_bytes: staging::staged_bytes() })
        })
        .await
    }
}
