//! `ai.onnx.ml` but for its trees. What is expected follows from the definitions by arithmetic.

use tenon::{Map, Value};

use super::values::*;

#[test]
fn features_are_scaled_filled_and_chosen() {
    let x = "[[1f, -4f], [3f, 0f]]";
    assert_computes(
        "y = ai.onnx.ml.Scaler(a) offset=[1.0,2.0] scale=[0.5]",
        x,
        "[[0f, -3f], [1f, -1f]]",
    );
    assert_computes("y = ai.onnx.ml.Binarizer(a) threshold=1.0", x, "[[0f, 0f], [1f, 0f]]");
    assert_computes(
        "y = ai.onnx.ml.Normalizer(a) norm=L1",
        "[[1, -4], [0, 0]]",
        "[[0.2f, -0.8f], [0f, 0f]]",
    );
    assert_computes("y = ai.onnx.ml.Normalizer(a) norm=L2", "[3f, -4f]", "[0.6f, -0.8f]");
    assert_computes("y = ai.onnx.ml.Normalizer(a)", x, "[[1f, -4f], [1f, 0f]]");
    let imputed =
        "y = ai.onnx.ml.Imputer(a) imputed_value_floats=[7.0,8.0] replaced_value_float=NaN";
    assert_computes(imputed, "[[nanf, 0f], [1f, nanf]]", "[[7f, 0f], [1f, 8f]]");
    assert_computes("y = ai.onnx.ml.Imputer(a) imputed_value_int64s=[7]", "[[0, 1]]", "[[7, 1]]");
    assert_computes(
        "y = ai.onnx.ml.ArrayFeatureExtractor(a b)",
        "[4, 5, 6]; [[2i64], [0i64]]",
        "[[6, 4]]",
    );
    assert_computes(
        "y = ai.onnx.ml.FeatureVectorizer(a b) inputdimensions=[2,3]",
        "[[1f, 2f, 3f]]; [4, 5]",
        "[[1f, 2f, 4f, 5f, 0f]]",
    );
    assert_computes(
        "y = com.microsoft.CDist(a b) metric=euclidean",
        "[[3f, 4f]]; [[0f, 0f], [3f, 5f]]",
        "[[5f, 1f]]",
    );
    assert_fails(
        "y = ai.onnx.ml.Scaler(a) offset=[1.0,2.0,3.0]",
        &[numbers(x)],
        &["3 offset for 2 features"],
    );
}

#[test]
fn labels_are_encoded() {
    let woods = [words(&["ash", "elm", "oak"])];
    assert_shows(
        "y = ai.onnx.ml.LabelEncoder(a) keys_strings=['oak','ash'] values_floats=[1.5,2.5]",
        &woods,
        "[2.5f, -0f, 1.5f]",
    );
    assert_shows(
        "y = ai.onnx.ml.LabelEncoder(a) classes_strings=['oak','ash']",
        &woods,
        "[1i64, -1i64, 0i64]",
    );
    let by_float = "y = ai.onnx.ml.LabelEncoder(a) keys_floats=[0.0,NaN,-2.5] values_strings=['zero','none','low']";
    assert_shows(
        by_float,
        &[numbers("[-0f, nanf, -2.5f, 2.5f]")],
        r#"["zero", "none", "low", "_Unused"]"#,
    );
    let far_apart = "y = ai.onnx.ml.CategoryMapper(a) cats_int64s=[9000000000,-5] cats_strings=['oak','ash'] default_string=?";
    assert_shows(
        far_apart,
        &[numbers("[-5i64, 0i64, 9000000000i64, 9000000001i64]")],
        r#"["ash", "?", "oak", "?"]"#,
    );
    assert_shows(
        "y = ai.onnx.ml.OneHotEncoder(a) cats_strings=['oak','ash']",
        &woods,
        "[[0f, 1f], [0f, 0f], [1f, 0f]]",
    );
    assert_shows(
        "y = ai.onnx.ml.OneHotEncoder(a) cats_int64s=[0,2]",
        &[numbers("[2.5f, nanf]")],
        "[[0f, 1f], [0f, 0f]]",
    );
    assert_fails(
        "y = ai.onnx.ml.OneHotEncoder(a) cats_strings=['oak'] zeros=0",
        &woods,
        &["category"],
    );
}

#[test]
fn maps_become_tensors_and_back() {
    let map = |keys: Value, values: Value| [Value::from(Map::new(keys, values).unwrap())];
    let widths = map(words(&["ash", "elm", "oak"]), numbers("[1f, 2f, 3f]"));
    assert_shows(
        "y = ai.onnx.ml.DictVectorizer(a) string_vocabulary=['oak','fir','ash']",
        &widths,
        "[[3f, 0f, 1f]]",
    );
    let sparse = map(numbers("[2i64, 0i64]"), words(&["1.5", "7"]));
    assert_shows("y = ai.onnx.ml.CastMap(a)", &sparse, "[[7f, 1.5f]]");
    assert_shows(
        "y = ai.onnx.ml.CastMap(a) cast_to=TO_INT64 map_form=SPARSE max_map=4",
        &sparse,
        "[[7i64, 0i64, 1i64, 0i64]]",
    );
    let zipped = "y = ai.onnx.ml.ZipMap(a) classlabels_int64s=[7,5]";
    assert_shows(
        zipped,
        &[numbers("[[1f, 2f], [3f, 4f]]")],
        "[{7i64: 1f, 5i64: 2f}, {7i64: 3f, 5i64: 4f}]",
    );
    assert_fails(zipped, &[numbers("[[1f]]")], &["2 keys for 1 columns"]);
}

#[test]
fn linear_models_score_and_label() {
    let scored = |rest: &str| {
        format!(
            "y = ai.onnx.ml.LinearRegressor(a) targets=3 coefficients=[1.0,0.0,0.5] post_transform={rest}"
        )
    };
    assert_computes(&scored("NONE intercepts=[0.0,1.0,2.0]"), "[[2]]", "[[2f, 1f, 3f]]");
    assert_computes(&scored("SOFTMAX"), "[[2f]]", "[[0.665241f, 0.0900306f, 0.244728f]]");
    assert_computes(&scored("SOFTMAX_ZERO"), "[[2f]]", "[[0.731059f, 0f, 0.268941f]]");
    assert_computes(
        &scored("PROBIT intercepts=[0.0,0.001,0.0125]"),
        "[[0.975f]]",
        "[[1.959964f, -3.090232f, 0f]]",
    );
    let named = "y z = ai.onnx.ml.LinearClassifier(a) coefficients=[1.0,0.0,0.0,1.0] intercepts=[0.0,0.5] classlabels_strings=['oak','ash']";
    assert_shows(
        named,
        &[numbers("[[2f, 1f], [1f, 1f]]")],
        r#"["oak", "ash"]; [[2f, 1.5f], [1f, 1.5f]]"#,
    );
    let one_row = "y z = ai.onnx.ml.LinearClassifier(a) coefficients=[1.0] intercepts=[0.0] classlabels_ints=[5,7] post_transform=LOGISTIC";
    assert_computes(
        one_row,
        "[[-1f], [2f]]",
        "[5i64, 7i64]; [[0.731059f, 0.268941f], [0.119203f, 0.880797f]]",
    );
}

#[test]
fn support_vector_machines_have_four_kernels() {
    let regressor = |kernel: &str, vectors: &str| {
        format!(
            "y = ai.onnx.ml.SVMRegressor(a) n_supports=2 support_vectors=[{vectors}] coefficients=[1.0,-2.0] rho=[0.5] kernel_params=[0.5,1.0,3.0] kernel_type={kernel}"
        )
    };
    assert_computes(&regressor("LINEAR", "1.0,3.0"), "[[2f]]", "[[-9.5f]]");
    // The two products would each be rounded by a third of their difference.
    assert_computes(&regressor("LINEAR", "16777215.0,8388607.0"), "[[3f]]", "[[3.5f]]");
    assert_computes(&regressor("POLY", "1.0,-3.0"), "[[2f]]", "[[24.5f]]");
    assert_computes(&regressor("SIGMOID", "1.0,-1.0"), "[[2f]]", "[[1.464028f]]");
    assert_computes(&regressor("RBF", "1.0,2.0"), "[[2f]]", "[[-0.893469f]]");
    assert_computes(&regressor("RBF one_class=1", "1.0,2.0"), "[[2f], [9f]]", "[[-1f], [1f]]");
    // Products of such numbers would lose the distance between them.
    assert_computes(&regressor("RBF", "30001.0,-30000.0"), "[[30002f]]", "[[1.106531f]]");
}

#[test]
fn the_pairs_of_a_support_vector_machine_vote() {
    let machine = "y z = ai.onnx.ml.SVMClassifier(a) classlabels_ints=[4,5,6] vectors_per_class=[1,1,1] support_vectors=[1.0,2.0,3.0] \
        coefficients=[1.0,-1.0,-1.0,2.0,1.0,-1.0] rho=[0.0,2.0,0.5]";
    assert_computes(
        machine,
        "[[1f], [-1f], [3f]]",
        "[4i64, 4i64, 6i64]; [[-1f, 1f, -0.5f], [1f, 3f, 1.5f], [-3f, -1f, -2.5f]]",
    );
    // Pairs that are all even make the classes so.
    let even = format!("{machine} prob_a=[0.0,0.0,0.0] prob_b=[0.0,0.0,0.0]");
    assert_computes(&even, "[[-1f]]", "[4i64]; [[0.333333f, 0.333333f, 0.333333f]]");
    // These are ONNX Runtime 1.32's.
    let coupled = format!("{machine} prob_a=[-1.0,-1.0,-1.0] prob_b=[0.0,0.1,0.2]");
    assert_computes(
        &coupled,
        "[[-1f], [3f]]",
        "[4i64, 6i64]; [[0.69819f, 0.250943f, 0.050867f], [0.12083f, 0.087121f, 0.792049f]]",
    );
}

#[test]
fn a_linear_model_sums_its_features_in_order() {
    // Any 1 that is added to the first coefficient is lost, and the second takes that away again.
    let coefficients = format!("1e9,-1e9{}", ",1.0".repeat(62));
    let lines = format!("y = ai.onnx.ml.LinearRegressor(a) coefficients=[{coefficients}]");
    assert_computes(&lines, &format!("[[{}]]", ["1f"; 64].join(", ")), "[[62f]]");
}
