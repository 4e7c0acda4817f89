//! Runs the table of single nodes.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tenon::DType::{self, F16, F32};
use tenon::{Array, Options};
use tenon_onnx::proto::ModelProto;

use super::build::*;
use super::rows::{self, Row};

pub const TABLES: [&[Row]; 8] = [
    rows::ELEMENTWISE,
    rows::SHAPES,
    rows::REDUCTIONS,
    rows::WINDOWS,
    rows::SEQUENCES,
    rows::QUANTIZED,
    rows::MICROSOFT,
    rows::OLDER,
];

/// The model of a row, whose operands are its inputs, and their values.
pub fn one_node(
    &(operator, operands, attributes, results): &(&str, &str, &str, &str),
) -> (ModelProto, Vec<Array>) {
    let (operator, opset) = operator
        .split_once('-')
        .map_or((operator, None), |(name, opset)| (name, opset.parse().ok()));
    let (mut names, mut declared, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (position, literal) in
        operands.split("; ").filter(|literal| !literal.is_empty()).enumerate()
    {
        names.push(if literal == "_" { literal.to_owned() } else { format!("x{position}") });
        if literal != "_" {
            values.push(array(literal));
            declared.push(input_like(&names[position], &values[values.len() - 1]));
        }
    }
    let outputs =
        (0..results.split(';').count()).map(|position| format!("y{position} ")).collect::<String>();
    let node = node(&format!("{outputs}= {operator}({}) {attributes}", names.join(" ")));
    let mut model = model(declared, &[], vec![node], &outputs);
    model.opset_import[0].version = opset.unwrap_or(model.opset_import[0].version);
    (model, values)
}

/// The model with its inputs made initializers.
pub fn with_constants(mut model: ModelProto, values: &[Array]) -> ModelProto {
    let graph = graph_of(&mut model);
    graph.initializer = graph
        .input
        .drain(..)
        .zip(values)
        .map(|(input, value)| tensor(&input.name, value))
        .collect();
    model
}

/// Operands take other paths when they are known early, so each row runs both ways.
fn check(table: &[Row]) {
    let mut failures = Vec::new();
    for row in table {
        let (model, values) = one_node(row);
        let constant = with_constants(model.clone(), &values);
        for (model, inputs, options) in
            [(&model, &values[..], Options::new()), (&constant, &[][..], interpreter())]
        {
            match load(model).and_then(|model| model.compile(&options)?.run(inputs)) {
                Ok(found) if agree(&found, &arrays(row.3)) => {}
                outcome => {
                    failures.push(format!("{row:?} with {} inputs: {outcome:?}", inputs.len()))
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

macro_rules! tables {
    ($($test:ident $table:ident),*) => {$(
        #[test]
        fn $test() {
            check(rows::$table);
        }
    )*};
}

tables!(elementwise ELEMENTWISE, shapes SHAPES, reductions REDUCTIONS, windows WINDOWS);
tables!(sequences SEQUENCES, quantized QUANTIZED, microsoft MICROSOFT, older OLDER);

/// With `float16` for `float32`, each result must be the `float32` one rounded.
#[test]
fn an_operator_rounds_float16_once() {
    let recast = |arrays: &[Array], from: DType, to: DType| -> Vec<Array> {
        let recast = |array: &Array| {
            let dtype = if array.dtype() == from { to } else { array.dtype() };
            Array::from_fn(dtype, array.shape(), |at| array.get(at).cast(dtype)).unwrap()
        };
        arrays.iter().map(recast).collect()
    };
    let mut failures = Vec::new();
    // These take no `float16`, or mean something else by it.
    let apart = ["BitCast", "Clip-6", "QGemm", "QLinear", "QuantizeLinear"];
    let rows =
        TABLES.concat().into_iter().filter(|row| !apart.iter().any(|name| row.0.contains(name)));
    for (row, seed) in rows.flat_map(|row| [(row, 0), (row, 1), (row, 2)]) {
        let (mut model, values) = one_node(&row);
        // The table's numbers are too round to need rounding.
        let mut random = StdRng::seed_from_u64(seed);
        let mut roughen = |array: &Array| match array.elements::<f32>() {
            Ok(elements) => {
                let rough = elements.iter().map(|value| value * random.random_range(1.0..1.1));
                Array::from_vec(array.shape(), rough.collect()).unwrap()
            }
            Err(_) => array.clone(),
        };
        let halves = recast(&values.iter().map(&mut roughen).collect::<Vec<_>>(), F32, F16);
        let mut run = |inputs: &[Array]| {
            let declared = graph_of(&mut model).input.iter_mut().zip(inputs);
            declared.for_each(|(input, value)| *input = input_like(&input.name, value));
            let results = load(&model)?.compile(&interpreter())?.run(inputs);
            results.map(|results| recast(&results, F32, F16))
        };
        match (run(&halves), run(&recast(&halves, F16, F32))) {
            (Ok(found), Ok(expected)) if agree(&found, &expected) => {}
            outcome => failures.push(format!("{}: {outcome:?}", row.0)),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_converter_is_tested() {
    let in_rows =
        |name: &str| TABLES.concat().iter().any(|row| row.0.split('-').next() == Some(name));
    let graphs = concat!(
        include_str!("classic.rs"),
        include_str!("control.rs"),
        include_str!("sequences.rs"),
        include_str!("strings.rs"),
        include_str!("training.rs"),
        include_str!("trees.rs")
    );
    let in_graphs = |name: &str| graphs.contains(&format!("= {name}("));
    let full_name = |op: tenon_onnx::SupportedOperator| {
        format!("{}.{}", op.domain, op.name).trim_start_matches('.').to_owned()
    };
    let untested: Vec<_> = tenon_onnx::supported_operators()
        .map(full_name)
        .filter(|name| !in_rows(name) && !in_graphs(name))
        .collect();
    assert_eq!(untested, [""; 0]);
}
