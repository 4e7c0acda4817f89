//! The functions and data types that a program may use without defining them.

use super::{Parser, Reference};
use crate::Origin;
use crate::text::lexer::Lexer;

/// Definitions, with a blank line between them.
const PRELUDE: &str = include_str!("prelude.relay");

impl Reference {
    fn is_defined_by(&self, definition: &str) -> bool {
        let mut lexer = Lexer::new(definition);
        let [keyword, first, second] = [(); 3].map(|()| lexer.advance());
        match self {
            Self::Global(name) => keyword == "def" && second == &**name,
            Self::DataType(name, _) => keyword == "type" && first == &**name,
            Self::Constructor(name) => {
                let starts = definition.lines().filter_map(|line| line.strip_prefix("  "));
                keyword == "type" && starts.map(Lexer::new).any(|line| line.slice() == &**name)
            }
        }
    }
}

impl Parser<'_> {
    /// Reads the prelude's definition of each name that the program uses and lacks.
    pub(super) fn add_prelude(&mut self) {
        let mut next = 0;
        while self.faults.is_empty()
            && let Some(&(ref reference, place)) = self.references.get(next)
        {
            next += 1;
            let source = &self.parsed.source;
            let is_defined = match reference {
                Reference::Global(name) => source.module.functions.contains_key(name),
                Reference::DataType(name, _) => source.module.data_types.contains_key(name),
                Reference::Constructor(name) => source.constructors.contains_key(name),
            };
            if is_defined {
                continue;
            }
            let mut definitions = PRELUDE.split("\n\n").flat_map(|text| text.split("\r\n\r\n"));
            let Some(definition) = definitions.find(|text| reference.is_defined_by(text)) else {
                continue;
            };
            let earlier = self.references.len();
            (self.lexer, self.prelude_use) = (Lexer::new(definition), Some(place));
            self.module();
            self.references[earlier..].iter_mut().for_each(|(_, span)| *span = place);
            self.faults.iter_mut().for_each(|fault| fault.origin = Origin::Text(place));
        }
    }
}
