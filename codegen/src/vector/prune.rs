//! Removes what a block does not need.

use rustc_hash::FxHashMap;

use super::ir::{Block, Carried, Inst, Op, Value};

/// Drops the stores for which `is_dead` holds, then every value and argument that nothing uses.
pub fn prune(block: &mut Block, is_dead: &dyn Fn(Value) -> bool) {
    let mut pending = Vec::new();
    let mut carried = FxHashMap::default();
    drop_stores(&mut block.body, is_dead, &mut pending, &mut carried);
    let mut live = vec![false; block.values.len()];
    while let Some(value) = pending.pop() {
        if !std::mem::replace(&mut live[value.0 as usize], true) {
            pending.extend(block.op(value).operands());
            pending.extend(
                carried
                    .get(&value)
                    .into_iter()
                    .flat_map(|c: &Carried| [c.initial, c.current, c.next]),
            );
        }
    }
    drop_values(&mut block.body, &live);

    let mut arguments: Vec<_> =
        std::mem::take(&mut block.arguments).into_iter().map(Some).collect();
    for ((op, _), _) in block.values.iter_mut().zip(live).filter(|(_, live)| *live) {
        if let Op::Argument(position) = op {
            block.arguments.extend(arguments[*position].take());
            *position = block.arguments.len() - 1;
        }
    }
}

/// Also collects the values that the remaining effects use, and the loops' own values.
fn drop_stores(
    body: &mut Vec<Inst>,
    is_dead: &dyn Fn(Value) -> bool,
    used: &mut Vec<Value>,
    all_carried: &mut FxHashMap<Value, Carried>,
) {
    body.retain(|inst| !matches!(inst, Inst::Store(access, _) if is_dead(access.address.base)));
    for inst in body {
        match inst {
            Inst::Define(_) => {}
            Inst::Store(access, value) => {
                used.extend(access.operands().into_iter().chain([*value]))
            }
            Inst::Prefetch(address) => used.push(address.base),
            Inst::Loop { count, carried, body } => {
                used.push(*count);
                all_carried.extend(
                    carried.iter().flat_map(|own| [(own.current, *own), (own.result, *own)]),
                );
                drop_stores(body, is_dead, used, all_carried);
            }
        }
    }
}

fn drop_values(body: &mut Vec<Inst>, live: &[bool]) {
    body.retain_mut(|inst| match inst {
        Inst::Define(value) => live[value.0 as usize],
        Inst::Loop { carried, body, .. } => {
            carried.retain(|own| live[own.current.0 as usize]);
            drop_values(body, live);
            true
        }
        Inst::Store(..) | Inst::Prefetch(_) => true,
    });
}
