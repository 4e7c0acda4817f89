//! Rules and cost functions of one's own, for the optimiser.
//!
//! A [`Rule`] states that a call equals some [`Term`]. The optimiser keeps both in an e-graph, and
//! in the end takes the program that its cost function finds cheapest. Rules see primitives:
//! [`Stage::Primitives`](crate::Stage::Primitives) shows what a program has become by then.
//!
//! ```
//! use tenon::ops::UnaryKind::{Abs, Exp};
//! use tenon::rules::{Rule, Term};
//! use tenon::{Model, Options, Registry, Stage, testing};
//!
//! let rule = Rule::exact("exp-is-positive", |call| {
//!     let power = call.unary(Abs)?;
//!     power.unary(Exp).map(|_| Term::from(power))
//! });
//! let program = "fn (%x: Tensor[(8), float32]) { abs(exp(%x)) }";
//! testing::check_rule(&rule, program, &Registry::new())?;
//!
//! let optimized = Model::parse(program)?.show(Stage::Optimized, &Options::new().rule(rule))?;
//! assert!(!optimized.contains("abs"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use tenon_relay::optimizer::{Call, Class, Explanation, Rule, Term, estimated_time};
