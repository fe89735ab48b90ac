//! Tools for testing an agent's recovery, and a repository of your own.
//!
//! They are built on the public traits, so the code under test is the code that ships.

mod clock;
pub mod contract;
mod crashes;
mod faulty;

pub use self::clock::ManualClock;
pub use self::crashes::{CrashPoint, crash_points};
pub use self::faulty::{Fault, Faults, FaultyRepository};
