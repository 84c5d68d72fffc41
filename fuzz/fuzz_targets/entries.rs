//! The monitor's cutting of a reply into entries, which must not depend on how the network cut it into pieces.

#![no_main]
#![allow(dead_code)]

#[path = "../../monitor/src/tree/decode.rs"]
mod decode;

use decode::{Decoder, Entry, Format, Framing, HashesOnly};

struct Plain<const LINES: bool>;

impl<const LINES: bool> Format for Plain<LINES> {
    type Item = ();
    const FRAMING: Framing = if LINES {
        Framing::Lines
    } else {
        Framing::LengthPrefixed
    };

    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<()>>, Option<String>) {
        (Entry::of_leaves(entries, |_| ()), None)
    }
}

fn check(format: impl Format, [skip, width, piece]: [usize; 3], reply: &[u8]) {
    let [whole, in_pieces] = [reply.len(), piece].map(|piece| {
        let mut decoder = Decoder::new(skip, width, false);
        for bytes in reply.chunks(piece.max(1)) {
            if decoder.wants_more() {
                decoder.buffer.extend_from_slice(bytes);
                decoder.run(&format);
            }
        }
        (
            decoder
                .entries
                .iter()
                .map(|entry| entry.leaf)
                .collect::<Vec<_>>(),
            decoder.wants_more(),
            decoder.problem,
        )
    });
    assert_eq!(whole, in_pieces);
    assert!(whole.1 || whole.0.len() == width.saturating_sub(skip));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((numbers, reply)) = input.split_first_chunk::<3>() else {
        return;
    };
    let numbers = numbers.map(usize::from);
    check(Plain::<true>, numbers, reply);
    check(Plain::<false>, numbers, reply);
    check(HashesOnly, numbers, reply);
});
