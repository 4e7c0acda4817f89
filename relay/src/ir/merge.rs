//! Growing a module one definition at a time, as a REPL does.

use std::sync::Arc;

use crate::{Copies, Module, Origin, TypeError};

/// Marks the name of a function that a later one has taken the place of.
const SHADOWED: char = '\'';

impl Module {
    /// The functions that have not been [shadowed](Self::shadow), in order of name.
    #[doc(hidden)]
    pub fn visible_functions(&self) -> impl Iterator<Item = &str> {
        self.functions.keys().map(|name| &**name).filter(|name| !name.contains(SHADOWED))
    }

    /// Frees a function's name. The first `users` nodes go on calling the same function.
    #[doc(hidden)]
    pub fn shadow(&mut self, name: &str, users: usize) {
        if let Some(id) = self.functions.remove(name) {
            let hidden: Arc<str> = format!("{name}{SHADOWED}{}", id.index()).into();
            self.graph.rename_global(name, &hidden, users);
            self.functions.insert(hidden, id);
        }
    }

    /// Adds the functions and data types of `other`, shadowing functions of the same names.
    #[doc(hidden)]
    pub fn absorb(&mut self, other: &Module) -> Result<(), TypeError> {
        for (name, data_type) in &other.data_types {
            if self.data_types.get(name).is_some_and(|own| own != data_type) {
                return Err(TypeError::invalid(format!("the type {name} is already another one")));
            }
        }
        other.functions.keys().for_each(|name| self.shadow(name, self.graph.len()));
        let mut copies = Copies::default();
        for (id, node) in other.graph.iter() {
            // A place in the other module's text means nothing here.
            let origin =
                Some(node.origin.clone()).filter(|origin| !matches!(origin, Origin::Text(_)));
            let copy =
                self.graph.push(copies.kind(node), node.ty.clone(), origin.unwrap_or_default());
            copies.insert(id, copy);
        }
        self.functions.extend(other.functions.iter().map(|(name, id)| (name.clone(), copies[*id])));
        self.data_types.extend(other.data_types.clone());
        Ok(())
    }
}
