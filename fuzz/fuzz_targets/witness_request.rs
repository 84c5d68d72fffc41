//! The witness's requests. Its parser is taken as a file, which spares building its server and stores.

#![no_main]

#[path = "../../witness/src/request.rs"]
mod request;

mod refusal {
    pub struct Refusal;

    impl Refusal {
        pub fn malformed(_: impl Into<String>) -> Self {
            Self
        }
    }

    impl From<onlooker_tlog::NoteError> for Refusal {
        fn from(_: onlooker_tlog::NoteError) -> Self {
            Self
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(request::SignSubtree {
        range,
        hash,
        proof,
        note,
        tree,
    }) = request::SignSubtree::parse(input)
    {
        assert!(
            input
                .starts_with(format!("subtree {} {}\n{hash}\n", range.start, range.end).as_bytes())
        );
        assert!(note.text.starts_with(&tree.text()));
        let _ = onlooker_tlog::merkle::verify_subtree(range, &hash, tree.size, &tree.root, &proof);
    }
    if let Ok(registration) = request::Registration::open(input) {
        assert_eq!(registration.vkey.name(), registration.origin);
        assert_eq!(
            request::Registration::claimed_origin(input),
            Some(registration.origin)
        );
    }
    if let Ok(request) = request::AddCheckpoint::parse(input) {
        assert_eq!(request::claimed_origin(input), Some(request.origin()));
        let proof: String = request
            .proof
            .iter()
            .map(|hash| format!("{hash}\n"))
            .collect();
        assert!(input.starts_with(
            format!("old {}\n{proof}\n{}\n", request.old_size, request.origin()).as_bytes()
        ));
    }
});
