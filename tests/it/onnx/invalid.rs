//! Values that an operator does not allow are refused, whether they are constants or inputs.

use tenon::Options;

use super::build::*;
use super::converters::{one_node, with_constants};

const LSTM: &str = "[[[1f]], [[2f]]]; [[[1f], [1f], [1f], [1f]]]; [[[1f], [1f], [1f], [1f]]]; _";
const GROUP_QUERY: &str = "[[[1f], [1f]]]; [[[1f], [1f]]]; [[[1f], [1f]]]; [[[[1f]]]]; [[[[1f]]]]";

#[test]
fn the_message_names_the_value() {
    let heads = "num_heads=1 kv_num_heads=1";
    #[rustfmt::skip]
    let table = [
        ("Range", "0i64; 5i64; 0i64", "", "step must not be 0"),
        ("Range", "1f; 1f; 0f", "", "step must not be 0"),
        ("Range", "0f; nanf; 1f", "", "NaN"),
        ("LSTM", &format!("{LSTM}; [3]"), "", "sequence_lens"),
        ("LSTM", &format!("{LSTM}; [-1]"), "", "sequence_lens"),
        ("ReverseSequence", "[[1f], [2f]]; [-1i64]", "", "sequence_lens"),
        ("com.microsoft.GroupQueryAttention", &format!("{GROUP_QUERY}; [3]; 3"), heads, "seqlens_k"),
        ("com.microsoft.GroupQueryAttention", &format!("{GROUP_QUERY}; [0]; 3"), heads, "seqlens_k"),
        ("Attention", "[[[[1f]]]]; [[[[1f]]]]; [[[[1f]]]]; _; _; _; [2i64]", "", "nonpad_kv_seqlen"),
        ("TensorScatter", "[[[1f], [2f]]]; [[[8f]]]; [-1i64]", "", "write_indices"),
        ("RoiAlign", "[[[[1f]]]]; [[0f, 0f, 1f, 1f]]; [-1i64]", "", "batch_indices"),
        ("MaxUnpool", "[[[5f]]]; [[[-1i64]]]", "kernel_shape=[2]", "indices"),
        ("NegativeLogLikelihoodLoss", "[[1f, 2f]]; [-1i64]", "", "target"),
        ("RotaryEmbedding", "[[[[1f, 2f]]]]; [[1f]]; [[0f]]; [[-1i64]]", "", "index -1"),
        ("Reshape", "[[1f, 2f]]; [-3i64]", "", "shape"),
        ("OneHot", "[0i64]; 0i64; [0f, 1f]", "", "depth"),
        ("Dropout", "[1f]; 1f; True", "", "ratio"),
        ("DFT", "[[[1f]]]; 0i64", "", "dft_length"),
        ("STFT", "[[[1f], [2f], [3f]]]; 1i64; [1f, 1f]; 3i64", "", "3"),
        ("Conv", "[[[1f, 2f, 3f]]]; [[[1f, 2f]]]", "kernel_shape=[3]", "kernel_shape"),
        ("GRU", "[[[1f]]]; [[[1f], [1f], [1f], [1f]]]; [[[1f], [1f], [1f], [1f]]]", "", "3 gate(s)"),
        ("RNN", "[[[1f]]]; [[[1f]]]; [[[1f]]]; [[1f, 2f, 3f]]", "", "1 gate(s)"),
        ("com.microsoft.CDist", "[[1f], [2f]]; [[1f, 2f, 3f]]", "", "elements"),
        ("Resize", "[1f]; _; [0f]", "", "\"y0\""),
    ];
    for (operator, operands, attributes, words) in table {
        let (model, values) = one_node(&(operator, operands, attributes, ""));
        let constant = with_constants(model.clone(), &values);
        for (model, inputs) in [(&model, &values[..]), (&constant, &[])] {
            for options in [Options::new(), interpreter()] {
                assert_says(
                    load(model).and_then(|model| model.compile(&options)?.run(inputs)),
                    &[words],
                );
            }
        }
    }
}
