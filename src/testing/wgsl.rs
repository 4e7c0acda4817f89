//! Every operator's shaders are valid WGSL, which needs no adapter to tell.

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rayon::prelude::*;
use tenon_lower::Settings;
use tenon_lower::passes::FusedCalls;
use tenon_lower::planning::{Placement, pipeline, placement};
use tenon_relay::{Example, Outcome, Registry};
use tenon_te::{DType, GpuTarget};

use super::examples::{converted, with_literals_as_inputs};
use crate::{Model, Options};

/// Writes a shader as Metal and DirectX take it.
fn translate(module: &naga::Module, info: &naga::valid::ModuleInfo) -> Result<(), String> {
    let metal = msl::Options { lang_version: (3, 0), ..Default::default() };
    let (_, written) = msl::write_string(module, info, &metal, &Default::default())
        .map_err(|fault| fault.to_string())?;
    written
        .entry_point_names
        .into_iter()
        .try_for_each(|own| own.map(drop))
        .map_err(|fault| fault.to_string())?;
    let direct = hlsl::Options { shader_model: hlsl::ShaderModel::V6_6, ..Default::default() };
    let (mut text, pipeline) = (String::new(), Default::default());
    let written = hlsl::Writer::new(&mut text, &direct, &pipeline)
        .write(module, info, None)
        .map_err(|fault| fault.to_string())?;
    written
        .entry_point_names
        .into_iter()
        .try_for_each(|own| own.map(drop))
        .map_err(|fault| fault.to_string())
}

/// Validates a model's shaders with no more than the target has. Gives their number, and the reasons
/// for the kernels that have none.
fn validate(model: &Model, target: &GpuTarget) -> (usize, Vec<String>) {
    let settings = Settings { described_gpu: Some(target.clone()), ..Options::new().settings() };
    let mut capabilities = Capabilities::empty();
    capabilities.set(Capabilities::SHADER_INT64, target.has_int64);
    capabilities.set(Capabilities::SHADER_INT16, target.has_int16);
    capabilities.set(Capabilities::SUBGROUP, target.has_subgroups);
    let (mut count, mut reasons) = (0, Vec::new());
    // A call that is compiled only once its operands' values are known has no graph yet.
    for flow in model.dataflows().unwrap_or_default() {
        let (flow, _) = pipeline::optimized(flow, &settings).unwrap();
        let pipeline::Fused { flow, groups, .. } = pipeline::fused(flow, &settings).unwrap();
        for (calls, _) in groups.iter().map(|group| FusedCalls::new(&flow.graph, group)) {
            let placed = placement(
                &calls,
                &calls.compute().unwrap(),
                target,
                &settings,
                &Default::default(),
            );
            let source = match placed.unwrap_or_else(|fault| panic!("{fault}\n{model}")) {
                Placement::Device(_, shader) => shader.source,
                Placement::Processor(why) => {
                    reasons.push(why);
                    continue;
                }
            };
            let module = naga::front::wgsl::parse_str(&source);
            let module =
                module.unwrap_or_else(|fault| panic!("{}\n{model}", fault.emit_to_string(&source)));
            let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
            let translated = info
                .map_err(|fault| format!("{fault:?}"))
                .and_then(|info| translate(&module, &info));
            translated.unwrap_or_else(|fault| panic!("{fault}\n{model}\n{source}"));
            count += 1;
        }
    }
    (count, reasons)
}

#[test]
fn every_operator_has_valid_shaders() {
    let registry = Registry::new();
    let examples = registry.iter().flat_map(|definition| &definition.examples);
    let examples: Vec<_> = examples.filter(|e| matches!(e.outcome, Outcome::Value(_))).collect();
    let every_way = |Example { parameters, expression, .. }: &&Example| -> usize {
        let model = Model::parse(&format!("fn ({parameters}) {{ {expression} }}")).unwrap();
        let lifted = |dtype, symbolic| {
            with_literals_as_inputs(
                &model,
                &|array| Some(converted(array, dtype, |_, x| x)),
                symbolic,
            )
            .0
        };
        let ways = [
            (lifted(DType::F32, false), GpuTarget::TYPICAL),
            (lifted(DType::F32, true), GpuTarget::TYPICAL),
            (lifted(DType::F16, false), GpuTarget::LEAST),
        ];
        ways.iter().map(|(model, target)| validate(model, target).0).sum()
    };
    let shaders: usize = examples.par_iter().map(every_way).sum();
    assert!(shaders > 2 * examples.len(), "only {shaders} shaders were validated");
}

#[test]
fn layers_of_real_sizes_fit_even_the_least_adapter() {
    let layers = [
        "fn (%x: Tensor[(n, 64, h, w), float32], %k: Tensor[(128, 64, 3, 3), float32]) { nn.relu(nn.conv2d(%x, %k, padding=[1, 1])) }",
        "fn (%a: Tensor[(4096, 4096), float16], %b: Tensor[(4096, 4096), float16]) { matmul(%a, %b) }",
        "fn (%a: Tensor[(b, s, 384), float32], %b: Tensor[(1536, 384), float32]) { nn.gelu(nn.dense(%a, %b)) }",
        "fn (%x: Tensor[(b, s, 768), float32], %g: Tensor[(768), float32]) { nn.layer_norm(%x, %g, %g) }",
        "fn (%x: Tensor[(b, s), float32]) { (nn.softmax(%x), max(%x, axis=0), sum(%x), transpose(%x)) }",
        "fn (%q: Tensor[(b, 8, s, 128), float32], %k: Tensor[(b, 8, 128, t), float32], %v: Tensor[(b, 8, t, 128), float32]) { nn.attention(%q, %k, %v, 0f) }",
    ];
    for (layer, target) in
        layers.iter().flat_map(|own| [GpuTarget::LEAST, GpuTarget::TYPICAL].map(|gpu| (own, gpu)))
    {
        let (count, reasons) = validate(&Model::parse(layer).unwrap(), &target);
        assert!(count > 0 && reasons.is_empty(), "{layer}: {reasons:?}");
    }
}
