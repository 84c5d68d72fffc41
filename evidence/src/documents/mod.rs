//! What a monitor signs: Tracekit's report and onlooker's statement, in one envelope.

pub mod envelope;
pub mod report;
pub mod statement;
