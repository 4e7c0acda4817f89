//! A rule: a pattern with its result, or a search in Rust.

use std::fmt;
use std::sync::Arc;

use tenon_te::DType;

use super::graph::{Name, Spelling};
use super::pattern::{Pattern, PatternError, Reading};
use super::{Call, Class, Term};
use crate::{Dim, Fusion, Registry};

type Search = dyn Fn(&Call) -> Option<Term> + Send + Sync;

#[derive(Clone)]
enum Body {
    Pattern(Arc<Pattern>),
    Search(Arc<Search>),
}

/// A fact about programs: a call that it matches equals the term that it gives. A term of another
/// type than the call's is ignored.
#[derive(Clone)]
pub struct Rule {
    name: Arc<str>,
    keeps_rounding: bool,
    is_built_in: bool,
    /// Whether it can follow itself only as far as the program goes, and so needs no limit of depth.
    pub(super) is_finite: bool,
    body: Body,
}

impl Rule {
    fn new(name: &str, body: Body) -> Rule {
        Rule {
            name: name.into(),
            keeps_rounding: false,
            is_built_in: false,
            is_finite: false,
            body,
        }
    }

    /// Reads `PATTERN => RESULT if CONDITIONS`, such as `sin(%x) / cos(%x) => tan(%x)`. The rule is
    /// taken to change rounding, unless [`keeping_rounding`](Self::keeping_rounding) says otherwise.
    pub fn parse(name: &str, text: &str, registry: &Registry) -> Result<Rule, PatternError> {
        Self::read(name, text, registry, Reading::UsersRule)
    }

    pub(super) fn read(
        name: &str,
        text: &str,
        registry: &Registry,
        reading: Reading,
    ) -> Result<Rule, PatternError> {
        Ok(Rule::new(name, Body::Pattern(Pattern::rule(text, registry, reading)?.into())))
    }

    /// A search whose term keeps every bit of every value, NaN's aside.
    pub fn exact(
        name: &str,
        apply: impl Fn(&Call) -> Option<Term> + Send + Sync + 'static,
    ) -> Rule {
        Rule::rounding(name, apply).keeping_rounding()
    }

    /// A search whose term may change rounding, and so runs only at the highest level of optimisation.
    pub fn rounding(
        name: &str,
        apply: impl Fn(&Call) -> Option<Term> + Send + Sync + 'static,
    ) -> Rule {
        Rule::new(name, Body::Search(Arc::new(apply)))
    }

    /// States that the rule keeps every bit of every value, NaN's aside, so that level 1 has it too.
    #[must_use]
    pub fn keeping_rounding(self) -> Rule {
        Rule { keeps_rounding: true, ..self }
    }

    pub(super) fn built_in(self) -> Rule {
        Rule { is_built_in: true, ..self }
    }

    pub(super) fn finite(self) -> Rule {
        Rule { is_finite: true, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it keeps every bit of every value.
    pub fn keeps_rounding(&self) -> bool {
        self.keeps_rounding
    }

    /// The text that it was read from, unless it is a search.
    pub fn text(&self) -> Option<&str> {
        self.pattern().map(Pattern::text)
    }

    pub(super) fn pattern(&self) -> Option<&Pattern> {
        match &self.body {
            Body::Pattern(pattern) => Some(pattern),
            Body::Search(_) => None,
        }
    }

    /// Whether it could match a call of this operator.
    pub(super) fn may_start_at(&self, name: Name) -> bool {
        self.pattern().is_none_or(|pattern| pattern.may_start_at(name))
    }

    /// The laws of arithmetic that built-in rules rest on need a 0, a sign and infinities, which the
    /// narrowest floats lack. And a sum of no terms stops a NaN, so it cannot be moved.
    fn laws_hold_for(&self, call: &Call) -> bool {
        let dtype = call.result.dtype();
        let only_moves = call.op.fusion() == Fusion::Injective && dtype != DType::F8E8M0;
        let is_narrow = dtype.is_float() && dtype.bits() <= 8 && !only_moves;
        let is_empty = |class: &Class| class.shape().contains(&Dim::ZERO);
        !is_narrow && (self.keeps_rounding || !call.operands.iter().any(is_empty))
    }

    /// The terms that equal a call.
    pub(super) fn terms(&self, call: &Call) -> Vec<Term> {
        if self.is_built_in && !self.laws_hold_for(call) {
            return Vec::new();
        }
        // An exact rule simplifies, so its match on the most basic operands says it all.
        let most = if self.keeps_rounding { 1 } else { 8 };
        let terms = match &self.body {
            Body::Pattern(pattern) => pattern.results(call, most),
            Body::Search(search) => search(call).into_iter().collect(),
        };
        match self.is_built_in {
            true => terms,
            false => terms.iter().filter_map(|term| term.expanded(call.result.graph)).collect(),
        }
    }

    /// How its [`terms`](Self::terms) are spelt.
    pub(super) fn spelling(&self) -> Spelling {
        if self.is_built_in { Spelling::Free } else { Spelling::Canonical }
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
