//! Rules and cost functions of one's own, for the optimiser.
//!
//! A [`Rule`] states that two expressions are equal. The optimiser keeps both in an e-graph, and in
//! the end takes the program that it finds cheapest. Rules see primitives:
//! [`Stage::Primitives`](crate::Stage::Primitives) shows what a program has become by then.
//!
//! ```
//! use tenon::rules::Rule;
//! use tenon::{Model, Options, Registry, Stage, testing};
//!
//! let rule = Rule::parse("exp-is-positive", "abs(exp(%x)) => exp(%x)", &Registry::new())?;
//! testing::check_pattern(&rule)?;
//!
//! let model = Model::parse("fn (%x: Tensor[(8), float32]) { abs(exp(%x)) }")?;
//! assert!(!model.show(Stage::Optimized, &Options::new().rule(rule))?.contains("abs"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! What no pattern can say is a search in Rust, which looks at a [`Call`] and gives a [`Term`]:
//!
//! ```
//! use tenon::ops::UnaryKind::{Abs, Exp};
//! use tenon::rules::{Rule, Term};
//! use tenon::{Registry, testing};
//!
//! let rule = Rule::exact("exp-is-positive", |call| {
//!     let power = call.unary(Abs)?;
//!     power.unary(Exp).map(|_| Term::from(power))
//! });
//! testing::check_rule(&rule, "fn (%x: Tensor[(8), float32]) { abs(exp(%x)) }", &Registry::new())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use tenon_relay::optimizer::{
    Call, Class, Explanation, PatternError, Rule, Term, estimated_time,
};
