//! Tests of the public API and the programs, in one binary so that they link once.

mod contract;
mod support;
