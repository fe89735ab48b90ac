use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::{Uuid, uuid};

use crate::error::{Error, Result};

/// Stored uuids depend on this value, so it can never change.
const KEY_NAMESPACE: Uuid = uuid!("6d1d7c0e-3b5a-4f0e-9a57-6d6964747572");

/// The name of one agent's queue, such as `main` or `chat-7/researcher`. Letter case matters.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextId(Arc<str>);

impl ContextId {
    /// The longest id, in bytes.
    pub const MAX_BYTES: usize = 1024;

    /// Refuses an id that is blank, contains NUL or is longer than [`Self::MAX_BYTES`].
    pub fn new(id: impl AsRef<str>) -> Result<Self> {
        let id = Self::stored(id.as_ref())?;
        if id.0.trim().is_empty() { Err(Error::Invalid("the context id is blank".into())) } else { Ok(id) }
    }

    /// An id from a store, where format 1 allowed blank ones.
    pub(crate) fn stored(id: &str) -> Result<Self> {
        check_name("context id", id).map(|()| Self(id.into()))
    }

    /// The uuid of the input that has this key here.
    pub(crate) fn uuid_of(&self, key: &str) -> Result<Uuid> {
        if key.is_empty() {
            return Err(Error::Invalid("the key is empty".into()));
        }
        // A context id has no NUL, so no two pairs give the same name.
        Ok(Uuid::new_v5(&KEY_NAMESPACE, format!("{self}\0{key}").as_bytes()))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Context ids and other names are plain text columns in every backend, and PostgreSQL's refuse NUL.
pub(super) fn check_name(what: &'static str, name: &str) -> Result<()> {
    if name.len() > ContextId::MAX_BYTES {
        Err(Error::TooLarge { what, limit: ContextId::MAX_BYTES })
    } else if name.is_empty() {
        Err(Error::Invalid(format!("the {what} is empty")))
    } else if name.contains('\0') {
        Err(Error::Invalid(format!("the {what} contains NUL")))
    } else {
        Ok(())
    }
}

impl fmt::Debug for ContextId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Display for ContextId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for ContextId {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        Self::new(id)
    }
}

super::as_text!(ContextId);

impl AsRef<str> for ContextId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ContextId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// The contexts that a consumer names. It never sees any other.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contexts {
    /// Exactly this context. `&ContextId` converts to it.
    One(ContextId),
    /// Every context whose id starts with this one. There are no wildcards.
    Prefix(ContextId),
    /// Every context.
    All,
}

impl Contexts {
    /// Every context whose id starts with `prefix`, which may not be empty.
    pub fn prefix(prefix: impl AsRef<str>) -> Result<Self> {
        check_name("prefix", prefix.as_ref())?;
        ContextId::stored(prefix.as_ref()).map(Self::Prefix)
    }

    /// Whether `context` is one of these.
    pub fn contains(&self, context: &ContextId) -> bool {
        match self {
            Self::One(id) => id == context,
            Self::Prefix(prefix) => context.as_str().starts_with(prefix.as_str()),
            Self::All => true,
        }
    }

    /// The text that all of these ids start with.
    pub(crate) fn stem(&self) -> &str {
        match self {
            Self::One(id) | Self::Prefix(id) => id.as_str(),
            Self::All => "",
        }
    }
}

impl From<&ContextId> for Contexts {
    fn from(id: &ContextId) -> Self {
        Self::One(id.clone())
    }
}

impl From<ContextId> for Contexts {
    fn from(id: ContextId) -> Self {
        Self::One(id)
    }
}

impl From<&Contexts> for Contexts {
    fn from(contexts: &Contexts) -> Self {
        contexts.clone()
    }
}
