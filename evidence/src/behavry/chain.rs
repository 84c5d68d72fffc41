//! How a tenant's verified heads fit together.

use std::collections::HashSet;

use jiff::Timestamp;
use onlooker_tlog::Hash;

/// The signed members that place a head in the chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Link {
    /// The hash of the head's signed members.
    pub digest: Hash,
    /// The start of the period that the head seals.
    pub start: Timestamp,
    /// The end of that period, which is not part of it.
    pub end: Timestamp,
    /// The digest of the head before it, if it names one.
    pub previous: Option<Hash>,
    /// Whether its schema has a pointer at all: v1 has none.
    pub chained: bool,
}

/// A way in which heads do not form one chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Break {
    /// Two heads seal the same moment.
    Fork(Link, Link),
    /// The second does not point at the first, the head before it.
    Gap(Link, Link),
    /// It points at nothing, after heads that were chained.
    Reset(Link),
}

/// Every break among `links`, which are distinct and sorted by their starts. A hole in time is none.
pub fn breaks(links: &[Link]) -> Vec<Break> {
    let mut found = Vec::new();
    let mut longest: Option<Link> = None;
    for link in links {
        found.extend(
            longest
                .filter(|earlier| link.start < earlier.end)
                .map(|earlier| Break::Fork(earlier, *link)),
        );
        longest = longest
            .filter(|earlier| earlier.end >= link.end)
            .or(Some(*link));
    }

    // Heads with one start are one position, which links if any of them does.
    let positions: Vec<_> = links
        .chunk_by(|one, other| one.start == other.start)
        .collect();
    let mut chained = false;
    for (before, position) in positions.iter().zip(positions.iter().skip(1)) {
        chained |= before.iter().any(|link| link.chained);
        found.extend(
            position
                .iter()
                .filter(|link| chained && link.previous.is_none())
                .copied()
                .map(Break::Reset),
        );
        let digests: HashSet<_> = before.iter().map(|link| link.digest).collect();
        if !position.iter().any(|link| {
            link.previous
                .is_none_or(|previous| digests.contains(&previous))
        }) {
            found.extend(
                before
                    .first()
                    .zip(position.first())
                    .map(|(before, after)| Break::Gap(*before, *after)),
            );
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(start: i64, end: i64, previous: Option<&Link>) -> Link {
        let digest = Hash::of(format!("{start} {end}"));
        let previous = previous.map(|link| link.digest);
        let [start, end] = [start, end].map(|second| Timestamp::from_second(second).unwrap());
        Link {
            digest,
            start,
            end,
            previous,
            chained: true,
        }
    }

    #[test]
    fn an_upgrade_and_a_hole_in_time_are_no_break() {
        let old = Link {
            chained: false,
            ..link(0, 1, None)
        };
        let first = link(1, 2, None);
        assert_eq!(breaks(&[old, first, link(5, 6, Some(&first))]), []);
    }

    #[test]
    fn a_long_head_forks_with_every_head_inside_it() {
        let long = link(0, 10, None);
        let first = link(1, 2, Some(&long));
        let second = link(3, 4, Some(&first));
        assert_eq!(
            breaks(&[long, first, second]),
            [Break::Fork(long, first), Break::Fork(long, second)]
        );
    }

    #[test]
    fn a_missing_head_is_a_gap_and_a_missing_pointer_a_reset() {
        let first = link(0, 1, None);
        let third = link(2, 3, Some(&link(1, 2, Some(&first))));
        let downgraded = Link {
            chained: false,
            ..link(3, 4, None)
        };
        assert_eq!(
            breaks(&[first, third, downgraded]),
            [Break::Gap(first, third), Break::Reset(downgraded)]
        );
    }
}
