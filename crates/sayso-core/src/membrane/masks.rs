//! What one tool's results have to have masked.

use std::sync::OnceLock;

use indexmap::IndexMap;

use super::{BUILT_IN, Withheld, patterns::Patterns};
use crate::{
    Selector,
    config::Mask,
    selector::{Step, Test},
};

#[derive(Default)]
pub struct Masks {
    /// The kind of each declared field, and then of each pattern.
    pub(super) kinds: Vec<String>,
    /// The plain paths, one after another, each ended by its kind's place in `kinds`. They are followed
    /// while a result is read, with no tree built.
    program: Vec<Result<Step, u8>>,
    start: Position,
    /// At an item of `$`, for the paths that go on from there.
    in_item: Position,
    /// The other paths, which need the tree.
    pub(super) queries: Vec<(Selector, usize)>,
    declared: usize,
    patterns: Vec<String>,
    /// Compiled on first use, so that start-up does not pay for tools that are never called.
    regex: OnceLock<Result<Patterns, String>>,
}

/// How far the plain paths have come, at one value of a result.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    /// A bit for each step of the program that its children are to be held against.
    steps: u64,
    /// Set if it is a declared field, or is inside one.
    pub kind: Option<u8>,
}

impl Position {
    /// Whether no path goes on from here.
    pub fn is_at_end(self) -> bool {
        self.steps == 0
    }

    pub fn or(self, other: Self) -> Self {
        Self { steps: self.steps | other.steps, kind: self.kind.or(other.kind) }
    }
}

impl Masks {
    /// `names` are of patterns that are built in or in `custom`.
    pub fn new(fields: &Mask, names: &[String], custom: &IndexMap<String, String>) -> Self {
        let mut masks =
            Self { declared: fields.len(), kinds: fields.values().cloned().collect(), ..Self::default() };
        for (kind, selector) in fields.keys().enumerate() {
            let (first, room) = (masks.program.len(), u64::BITS as usize - masks.program.len());
            match selector.steps().filter(|steps| steps.len() < room).zip(u8::try_from(kind).ok()) {
                Some((steps, kind)) => {
                    masks.program.extend(steps.iter().cloned().map(Ok).chain([Err(kind)]));
                    masks.start = masks.reach(masks.start, first);
                    if Step::enters_list(steps) {
                        masks.in_item = masks.reach(masks.in_item, first + 1);
                    }
                }
                None => masks.queries.push((selector.clone(), kind)),
            }
        }
        let built_in = BUILT_IN.into_iter().filter(|(name, _)| !custom.contains_key(*name));
        for (name, pattern) in custom.iter().map(|(name, it)| (name.as_str(), it.as_str())).chain(built_in) {
            if names.iter().any(|wanted| wanted == name) {
                masks.kinds.push(name.to_owned());
                masks.patterns.push(pattern.to_owned());
            }
        }
        masks
    }

    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    pub(super) fn has_fields(&self) -> bool {
        self.declared > 0
    }

    /// Pattern `n` makes handles of the kind at the returned place plus `n`.
    pub(super) fn patterns(&self) -> Result<Option<(&Patterns, usize)>, Withheld> {
        if self.patterns.is_empty() {
            return Ok(None);
        }
        let regex = self.regex.get_or_init(|| Patterns::new(&self.patterns));
        regex.as_ref().map(|regex| Some((regex, self.declared))).map_err(|_| Withheld::TooCostly)
    }

    /// At `$`.
    pub(super) fn start(&self) -> Position {
        self.start
    }

    /// At an object that stands where a list of them may.
    pub(super) fn in_item(&self) -> Position {
        self.in_item
    }

    /// At the child for which `is_child` holds.
    #[inline]
    pub(super) fn advance(&self, from: Position, is_child: impl Fn(&Test) -> bool) -> Position {
        let (mut to, mut left) = (Position { steps: 0, ..from }, from.steps);
        while left != 0 {
            let at = left.trailing_zeros() as usize;
            left &= left - 1;
            if let Ok(Step { descends, test }) = &self.program[at] {
                to.steps |= u64::from(*descends) << at;
                if *test == Test::Any || is_child(test) {
                    to = self.reach(to, at + 1);
                }
            }
        }
        to
    }

    fn reach(&self, position: Position, step: usize) -> Position {
        match self.program[step] {
            Ok(_) => Position { steps: position.steps | 1 << step, ..position },
            Err(kind) => Position { kind: Some(kind), ..position },
        }
    }
}
