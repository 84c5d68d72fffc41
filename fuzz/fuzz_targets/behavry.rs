//! A Behavry head, with its receipts, and the trust anchor with its key statements.

#![no_main]

use onlooker_evidence::behavry::{Head, Keys, Receipts, Statement};
use onlooker_evidence::json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = onlooker_fuzz::parts(input);
    let head = Head::parse(parts.next().unwrap_or_default());
    if let Ok(head) = &head {
        let name = head.file_name();
        assert!(
            !name.contains(['/', '\0']) && !name.starts_with('.'),
            "{name}"
        );
    }
    let Ok(anchor) = json::parse(parts.next().unwrap_or_default()) else {
        return;
    };
    let Ok(mut keys) = Keys::pin(&anchor, anchor["tenant_id"].as_str().unwrap_or_default()) else {
        return;
    };
    Statement::all(&anchor)
        .unwrap_or_default()
        .iter()
        .for_each(|statement| drop(keys.apply(statement, &anchor)));
    if let Ok(head) = head.and_then(|head| head.verify(&keys)) {
        let receipts = Receipts {
            tsa_roots: Vec::new(),
            logs: Vec::new(),
            window: Default::default(),
        };
        assert_eq!(
            (
                receipts.timestamp(&head).time(),
                receipts.receipt(&head).time()
            ),
            (None, None)
        );
    }
});
