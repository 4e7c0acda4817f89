//! What the passes leave, as `show` prints it.

use tenon::{Isa, OptLevel, Options, Stage};

use crate::samples::with_weights;
use crate::support::parse;

/// The portable instruction set prints the same on every processor of an architecture.
fn portable() -> Options {
    Options::new().isa(Isa::Portable)
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the snapshot has the schedule for x86-64")]
fn a_dense_layer_at_each_stage() {
    let model = with_weights(
        "%x: Tensor[(10, 1, 6), float32], %w: Tensor[(8, 6), float32], %wb: Tensor[(8), float32]",
        "nn.relu(nn.bias_add(nn.dense(squeeze(%x, axis=-2), %w), %wb))",
    );
    let stages = [Stage::Optimized, Stage::Fused, Stage::Te, Stage::Schedule, Stage::Loops];
    let printed = stages.map(|stage| model.show(stage, &portable()).unwrap());
    insta::assert_snapshot!(printed.join("\n"));
}

/// The number of kernels in the fused stage.
fn kernels(model: &tenon::Model, level: OptLevel) -> usize {
    model.show(Stage::Fused, &portable().opt(level)).unwrap().matches("Primitive=1").count()
}

#[test]
fn a_convolution_takes_its_normalisation_residual_and_activation() {
    let vectors = ["wg", "wb", "wm", "wv"].map(|name| format!("%{name}: Tensor[(16), float32]"));
    let model = with_weights(
        &format!(
            "%x: Tensor[(1, 8, 8, 16), float32], %w: Tensor[(1, 1, 16, 16), float32], {}",
            vectors.join(", ")
        ),
        r#"%0 = nn.conv2d(%x, %w, data_layout="NHWC", kernel_layout="HWIO");
           nn.relu(nn.batch_norm(%0, %wg, %wb, %wm, abs(%wv), axis=3).0 + %x)"#,
    );
    assert_eq!(kernels(&model, OptLevel::Full), 1);
    assert!(kernels(&model, OptLevel::None) >= 4);
}

#[test]
fn a_row_of_many_parts_does_not_multiply_the_tiles_of_a_product() {
    let parts = (0..8).map(|part| format!("%p{part}")).collect::<Vec<_>>();
    let parameters = parts.iter().map(|part| format!(", {part}: Tensor[(30, 10), float32]"));
    let parameters = format!(
        "%x: Tensor[(30, 20), float32], %w: Tensor[(20, 80), float32]{}",
        parameters.collect::<String>()
    );
    let tiles = |body: &str| {
        let loops = with_weights(&parameters, body).show(Stage::Loops, &portable()).unwrap();
        loops.matches("with sum").count()
    };
    let (product, joined) =
        ("matmul(%x, %w)", format!("concatenate(({}), axis=1)", parts.join(", ")));
    assert!(tiles(product) > 0);
    for body in [format!("{product} + {joined}"), format!("nn.relu({joined} * {product})")] {
        assert_eq!(tiles(&body), tiles(product), "{body}");
    }
}

#[test]
fn a_chain_of_shared_values_is_optimised_alike_every_time_and_stays_small() {
    let blocks: String = (1..200)
        .map(|n| format!("%{n} = tanh(transpose(%{0})) + transpose(%{0});\n", n - 1))
        .collect();
    let model =
        parse(&format!("def @main(%x: Tensor[(3, 5), float32]) {{ %0 = %x; {blocks} %199 }}"));
    let shown = || model.show(Stage::Optimized, &portable()).unwrap();
    let first = shown();
    assert_eq!(first, shown());
    assert_eq!((first.matches("tanh(").count(), first.matches("transpose(").count()), (199, 1));
}
