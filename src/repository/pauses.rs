//! The pauses that cover a prefix, and so also contexts that have no row yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::model::Contexts;

/// Which prefixes are paused, and what has been resumed inside them. A repository stores it as one text.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Pauses(Option<Arc<BTreeMap<String, bool>>>);

impl Pauses {
    /// Every transaction reads them all.
    const MOST: usize = 1000;

    /// Reads what [`to_text`](Self::to_text) gave.
    pub fn from_text(text: Option<&str>) -> Result<Self> {
        let entries = text.map(serde_json::from_str).transpose();
        Ok(Self(entries.map_err(|_| Error::Corrupt("the paused prefixes cannot be read".into()))?.map(Arc::new)))
    }

    /// What to store, which is nothing while no prefix is paused.
    pub fn to_text(&self) -> Option<String> {
        serde_json::to_string(self.0.as_deref()?).ok()
    }

    /// Whether the longest entry that contains `contexts` is a pause.
    pub(crate) fn cover(&self, contexts: &Contexts) -> bool {
        self.0.as_ref().is_some_and(|entries| {
            let key = key(contexts);
            entries.iter().rfind(|(entry, _)| key.starts_with(*entry)).is_some_and(|(_, is_paused)| *is_paused)
        })
    }

    /// These pauses, once `contexts` have been paused or resumed.
    pub(crate) fn with(&self, contexts: &Contexts, is_paused: bool) -> Result<Self> {
        let (mut entries, key) = (self.0.as_deref().cloned().unwrap_or_default(), key(contexts));
        entries.retain(|entry, _| !entry.starts_with(&key));
        // The pause of one context is in its own row.
        let is_in_row = is_paused && matches!(contexts, Contexts::One(_));
        if Self(Some(entries.clone().into())).cover(contexts) != is_paused && !is_in_row {
            entries.insert(key, is_paused);
        }
        if entries.len() > Self::MOST {
            let limit = Self::MOST;
            return Err(Error::Invalid(format!("at most {limit} prefixes can be paused, or resumed inside those")));
        }
        Ok(Self((!entries.is_empty()).then(|| entries.into())))
    }
}

/// No id holds NUL, so that ends the key of one context, and a key starts with each that contains it.
fn key(contexts: &Contexts) -> String {
    format!("{}{}", contexts.stem(), if let Contexts::One(_) = contexts { "\0" } else { "" })
}
