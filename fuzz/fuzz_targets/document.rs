//! Reports and statements. The input is signed, since a pinned monitor may say anything.

#![no_main]

use onlooker_evidence::documents::report::{self, Report};
use onlooker_evidence::documents::statement::{self, Statement};
use onlooker_fuzz::WITNESS;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Report::open(input, WITNESS.vkey());
    let Ok(body) = onlooker_evidence::json::parse(input) else {
        return;
    };
    if let Ok(report) = Report::open(
        &report::ENVELOPE.sign(body.clone(), &WITNESS),
        WITNESS.vkey(),
    ) {
        report
            .conflicts
            .iter()
            .for_each(|conflict| drop(conflict.fork()));
        let again = Report::open(&report.sign(&WITNESS), WITNESS.vkey()).unwrap();
        assert_eq!(again.conflicts.len(), report.conflicts.len());
    }
    if let Ok(statement) =
        Statement::open(&statement::ENVELOPE.sign(body, &WITNESS), WITNESS.vkey())
    {
        let again = Statement::open(&statement.sign(&WITNESS), WITNESS.vkey()).unwrap();
        assert_eq!(
            (again.is_final(), again.findings.len()),
            (statement.is_final(), statement.findings.len())
        );
    }
});
