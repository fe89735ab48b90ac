//! Lending the writing connection to the caller's SQL without letting it end the transaction.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use crate::backend::sqlite::errors::translate;
use crate::error::{Cause, Error, Result};

/// The hooks that fence the caller's SQL in, and whether they are up. They are installed at first
/// use and then stay, because changing them expires every cached statement.
#[derive(Default)]
pub struct Fence(Option<Arc<AtomicBool>>);

impl Fence {
    fn install(connection: &mut Connection) -> Result<Arc<AtomicBool>> {
        let is_up = Arc::new(AtomicBool::new(false));
        let up = is_up.clone();
        let authorize = move |context: AuthContext<'_>| match context.action {
            AuthAction::Transaction { .. } | AuthAction::Attach { .. } | AuthAction::Pragma { .. }
                if up.load(Ordering::Relaxed) && !is_harmless(&context.action) =>
            {
                Authorization::Deny
            }
            _ => Authorization::Allow,
        };
        connection.authorizer(Some(authorize)).into_result().map_err(translate)?;
        // A conflict can still roll the transaction back. What runs after that must not commit.
        let up = is_up.clone();
        connection.commit_hook(Some(move || up.load(Ordering::Relaxed))).into_result().map_err(translate)?;
        Ok(is_up)
    }

    pub fn around(&mut self, connection: &mut Connection, work: &mut dyn FnMut(&mut dyn Any)) -> Result<()> {
        let is_up = self.0.clone().map_or_else(|| Self::install(connection), Ok)?;
        let is_up = self.0.insert(is_up);
        // A savepoint can open a new transaction, so being in one afterwards proves nothing.
        let mark = |connection: &Connection, sql| connection.prepare_cached(sql)?.execute(());
        mark(connection, "SAVEPOINT midturn_lent").map_err(translate)?;
        is_up.store(true, Ordering::Relaxed);
        work(connection);
        is_up.store(false, Ordering::Relaxed);
        match mark(connection, "RELEASE midturn_lent") {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::AckWith(Cause::new("its SQL ended the transaction"))),
        }
    }
}

/// What setting a hook returns: nothing before rusqlite 0.38, and a `Result` since.
trait HookResult {
    fn into_result(self) -> rusqlite::Result<()>;
}

impl HookResult for () {
    fn into_result(self) -> rusqlite::Result<()> {
        Ok(())
    }
}

impl HookResult for rusqlite::Result<()> {
    fn into_result(self) -> Self {
        self
    }
}

/// Pragmas that only read, as full-text search does, or that concern the caller's own tables. Any
/// other could change this connection for good.
fn is_harmless(action: &AuthAction<'_>) -> bool {
    let AuthAction::Pragma { pragma_name, pragma_value } = action else { return false };
    let is_own = |name: &&str| pragma_name.eq_ignore_ascii_case(name);
    pragma_value.is_none() || ["user_version", "table_info", "table_xinfo", "defer_foreign_keys"].iter().any(is_own)
}
