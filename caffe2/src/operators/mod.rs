//! The translations, in files by family. Each file ends with its rows of the operator table.

mod elementwise;
mod fill;
mod image;
mod int8;
mod linear;
mod norm;
mod reduce;
mod row;
mod segment;
mod shape;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use row::Row;

static TABLE: LazyLock<BTreeMap<&str, &Row>> = LazyLock::new(|| {
    let families = [
        elementwise::ROWS,
        fill::ROWS,
        image::ROWS,
        int8::ROWS,
        linear::ROWS,
        norm::ROWS,
        reduce::ROWS,
        segment::ROWS,
        shape::ROWS,
        window::ROWS,
    ];
    let rows = families.into_iter().flatten();
    rows.flat_map(|row| row.names.split(' ').map(move |name| (name, row))).collect()
});

pub(crate) fn find(name: &str) -> Option<&'static Row> {
    TABLE.get(name).copied()
}

/// The name of every operator that can be translated, in order.
pub fn supported_operators() -> impl Iterator<Item = &'static str> {
    TABLE.keys().copied()
}
