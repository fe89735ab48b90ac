//! Where this manager has just stored input, so that its next claim there can skip the check for any.
//!
//! A hint may be wrong or overwritten. That costs a moment, and changes no result.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::model::ContextId;

#[derive(Default)]
pub struct Hints([AtomicU64; 32]);

impl Hints {
    fn slot(&self, id: &ContextId) -> (&AtomicU64, u64) {
        let mut hasher = DefaultHasher::new();
        id.hash(&mut hasher);
        let hash = hasher.finish();
        (&self.0[hash as usize % self.0.len()], hash)
    }

    pub fn set(&self, id: &ContextId) {
        let (slot, hash) = self.slot(id);
        slot.store(hash, Ordering::Relaxed);
    }

    /// Whether there was a hint for this context.
    pub fn take(&self, id: &ContextId) -> bool {
        let (slot, hash) = self.slot(id);
        slot.compare_exchange(hash, 0, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }
}
