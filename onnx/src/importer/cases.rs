//! Converts something once for each case that may arise while the model runs.

use tenon_relay::ops::CheckIndex;
use tenon_relay::{Dim, Value};

use super::Importer;
use crate::ImportError;
use crate::error::Fault;
use crate::item::{Item, Layout, choose};

impl Importer<'_> {
    /// Integers as `int64`, of which one outside `0..end` is an error. It names them as `what`, of `node`.
    pub fn below<'f>(&self, what: &str, node: &str, values: Value<'f>, end: &Dim) -> Value<'f> {
        self.set_origin(&format!("{what} of {node}"));
        let checked = values.apply(CheckIndex { extent: end.clone() });
        self.set_origin(node);
        checked
    }

    /// What `convert` gives for the case that `picked` names, which is an `int64` below `count`. A case
    /// that cannot be converted is an error when it arises, or now if none can.
    pub fn by_cases(
        &self,
        node: &str,
        (picked, count): (Value, usize),
        mut convert: impl FnMut(usize) -> Result<Vec<Item>, Fault>,
    ) -> Result<Vec<Item>, Fault> {
        self.builder.check()?;
        let start = Layout::new(self.builder);
        let (mut valid, mut invalid) = (None, Vec::new());
        for case in (0..count).rev() {
            let (items, fault) = (convert(case), self.builder.take_fault());
            self.set_origin(node);
            match items.and_then(|items| Ok(fault.map(|()| items)?)) {
                Ok(items) => {
                    valid = Some(match valid {
                        Some(others) => choose(picked.eq(case as i64), [items, others], &start)?,
                        None => items,
                    });
                }
                Err(demand @ Fault::Located(ImportError::Demand(_))) => return Err(demand),
                Err(fault) => invalid.push((case, fault)),
            }
        }
        let Some(mut items) = valid else {
            return Err(invalid
                .pop()
                .map_or(Fault::Here("it has no case".into()), |(_, fault)| fault));
        };
        for (case, fault) in invalid {
            let arises = picked.eq(case as i64).cast(tenon_te::DType::I64);
            let checked =
                self.below(&format!("the invalid case ({fault})"), node, arises, &Dim::ONE);
            items = choose(checked.eq(0), [items.clone(), items], &start)?;
        }
        Ok(items)
    }
}
