//! The walk that rebuilds a module, for passes of one's own.

use crate::{Builder, Copies, Error, Module, NodeId, NodeKind, Substitution, TypeError};

/// Rebuilds a module from its operands up. `replace` sees each call once its operands have been
/// rebuilt, and may give another node of the same type to stand for it.
pub fn rewrite(
    module: &Module,
    mut replace: impl FnMut(&mut Builder, NodeId) -> Result<Option<NodeId>, Error>,
) -> Result<Module, Error> {
    let (old, mut b) = (&module.graph, Builder::new());
    let (mut copies, mut dimensions) = (Copies::default(), Substitution::default());
    for id in old.reachable(&module.functions.values().copied().collect::<Vec<_>>()) {
        let node = &old[id];
        b.set_origin(node.origin.clone());
        let ty = node.ty.substitute(&dimensions);
        let copy = match copies.kind(node) {
            NodeKind::Call(op, operands) => {
                let call = b.push(NodeKind::Call(op.substitute(&dimensions), operands), ty.clone());
                replace(&mut b, call)?.unwrap_or(call)
            }
            other => b.push(other, ty.clone()),
        };
        if b.ty(copy).to_string() != ty.to_string() {
            let mismatch = TypeError::Mismatch { expected: ty, found: b.ty(copy).clone() };
            return Err(Error::new(mismatch, node.origin.clone()));
        }
        dimensions.follow(old, id, b.ty(copy));
        copies.insert(id, copy);
    }
    let functions = module.functions.iter().map(|(name, id)| (name.clone(), copies[*id])).collect();
    let (data_types, result_names) = (module.data_types.clone(), module.result_names.clone());
    Ok(Module { graph: b.into_graph(), functions, data_types, result_names })
}
