//! Each write of the public API as an [`Op`](crate::engine::Op), which the blocking and the async
//! interface both run.

mod control;
mod inputs;
mod turns;

pub use self::control::*;
pub use self::inputs::*;
pub use self::turns::*;
