//! `tenon info` and `tenon ops`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use super::Outcome;
use super::arguments::Job;
use super::values::plain;
use crate::{Model, Registry, Signature, ValuePort};

fn section(out: &mut dyn Write, title: &str, lines: impl IntoIterator<Item = String>) -> Outcome {
    let mut lines = lines.into_iter().peekable();
    writeln!(out, "{title}:{}", if lines.peek().is_none() { " none" } else { "" })?;
    Ok(lines.try_for_each(|line| writeln!(out, "  {}", plain(&line)))?)
}

/// Says, of a saved model, whether its code runs here.
pub(super) fn saved_code(job: &Job, out: &mut dyn Write) -> Outcome {
    if !job.is_saved() {
        return Ok(());
    }
    Ok(match job.opened()?.code()? {
        Ok((isa, true)) => {
            writeln!(out, "saved code: for {isa}, but some of the model will compile when run")
        }
        Ok((isa, false)) => writeln!(out, "saved code: for {isa}, which runs here"),
        Err(cause) => {
            writeln!(out, "saved code: none that runs here, so the model will be compiled: {cause}")
        }
    }?)
}

pub(super) fn info(model: &Model, out: &mut dyn Write) -> Outcome {
    let described = |port: ValuePort| format!("{}: {}", port.name, port.ty);
    let Signature { inputs, outputs } = model.signature();
    let untyped = model.untyped_inputs();
    let input = |port: ValuePort| match untyped.contains(&port.name) {
        true => format!("{}: no type yet", port.name),
        false => described(port),
    };
    section(out, "inputs", inputs.into_iter().map(input))?;
    if !untyped.is_empty() {
        writeln!(
            out,
            "outputs and operators: they depend on the types of the inputs; give those with --input or --type"
        )?;
    } else if model.waits_for_inputs() && model.has_only_tensors() {
        writeln!(
            out,
            "outputs and operators: they depend on the values of some inputs; give those with --input"
        )?;
    } else {
        section(out, "outputs", outputs.into_iter().map(described))?;
    }
    section(out, "named dimensions", model.dimensions())?;
    section(
        out,
        "metadata",
        model.metadata().iter().map(|(key, value)| format!("{key}: {value}")),
    )?;
    if model.waits_for_inputs() {
        return Ok(());
    }
    let module = model.module();
    let (mut counts, mut weights) = (BTreeMap::<&str, usize>::new(), BTreeSet::new());
    for id in module.graph.reachable(&module.functions.values().copied().collect::<Vec<_>>()) {
        let node = &module.graph[id];
        node.as_call().into_iter().for_each(|(op, _)| *counts.entry(op.name()).or_default() += 1);
        // Constants that share their bytes count once.
        weights
            .extend(node.as_constant().map(|array| (array.bytes().as_ptr(), array.bytes().len())));
    }
    let title = format!("operators ({} in all)", counts.values().sum::<usize>());
    section(out, &title, counts.iter().map(|(name, count)| format!("{name}: {count}")))?;
    let bytes: usize = weights.iter().map(|(_, length)| length).sum();
    Ok(writeln!(
        out,
        "weights: {bytes} bytes ({:.1} MB) in {} constant(s)",
        bytes as f64 / 1e6,
        weights.len()
    )?)
}

pub(super) fn caffe2_operators(out: &mut dyn Write) -> Outcome {
    Ok(tenon_caffe2::supported_operators().try_for_each(|name| writeln!(out, "{name}"))?)
}

pub(super) fn operators(onnx: bool, out: &mut dyn Write) -> Outcome {
    if !onnx {
        return Ok(Registry::new()
            .iter()
            .try_for_each(|definition| writeln!(out, "{}", definition.name))?);
    }
    for operator in tenon_onnx::supported_operators() {
        let dot = if operator.domain.is_empty() { "" } else { "." };
        let (first, last) = operator.opsets.into_inner();
        writeln!(out, "{}{dot}{} {first}-{last}", operator.domain, operator.name)?;
    }
    Ok(())
}

pub(super) fn devices(out: &mut dyn Write) -> Outcome {
    let adapters = crate::adapters()?;
    if adapters.is_empty() {
        return Err(crate::Error::from(crate::AdapterError::NoAdapter).into());
    }
    for (number, adapter) in adapters.iter().enumerate() {
        let (target, mebibytes) = (&adapter.target, adapter.most_bytes >> 20);
        let yes = |has: bool| if has { "yes" } else { "no" };
        writeln!(out, "gpu:{number}  {}", super::values::plain(&adapter.to_string()))?;
        writeln!(
            out,
            "       tensors up to {mebibytes} MiB, {} KiB of shared memory, int64: {}, subgroups: {}",
            target.shared_bytes >> 10,
            yes(target.has_int64),
            yes(target.has_subgroups)
        )?;
    }
    Ok(())
}
