//! The operators on strings. What is expected is the standard's definition, or ONNX Runtime 1.32's result.

use tenon::{DType, Strings};
use tenon_onnx::proto::TensorProto;

use super::build::*;
use super::values::*;

#[test]
fn strings_are_moved_compared_and_joined() {
    let inputs = [words(&["oak", "é", ""]), words(&["é"])];
    assert_shows("y = Equal(a b)", &inputs, "[False, True, False]");
    assert_shows("y = StringConcat(a b)", &inputs, r#"["oaké", "éé", "é"]"#);
    assert_shows(
        "k = Constant() value_string=oak; is = Equal(a k); y = Where(is b a)",
        &inputs,
        r#"["é", "é", ""]"#,
    );
    assert_shows("y = Concat(b a) axis=0", &inputs, r#"["é", "oak", "é", ""]"#);
    assert_shows(
        "y first = Unique(a)",
        &[words(&["oak", "ash", "oak", "elm"])],
        r#"["ash", "elm", "oak"]; [1i64, 3i64, 0i64]"#,
    );
    assert_fails("y = Add(a b)", &inputs, &["Add", "cannot take strings"]);
}

#[test]
fn a_loop_carries_strings() {
    let body = graph(
        "i go so_far",
        nodes("next = StringConcat(so_far tail); on = Identity(go)"),
        "on next next",
    );
    let repeated = node_with("last all = Loop(n _ x)", [("body", body)]);
    let mut model = model(
        vec![input("n", DType::I64, ""), input("x", DType::Str, "1")],
        &[],
        vec![repeated],
        "last all",
    );
    let tail = TensorProto {
        name: "tail".into(),
        data_type: 8,
        string_data: vec!["!".into()],
        ..Default::default()
    };
    graph_of(&mut model).initializer.push(tail);
    let all = Strings::new(&[3, 1], ["a!", "a!!", "a!!!"]).unwrap();
    for results in both_ways(&model, &[numbers("3i64"), words(&["a"])]) {
        assert_eq!(results, [words(&["a!!!"]), all.clone().into()]);
    }
}

#[test]
fn strings_are_split() {
    let spaced = [words(&[" a\tb  c ", ""])];
    assert_shows(
        "y n = StringSplit(a)",
        &spaced,
        r#"[["a", "b", "c"], ["", "", ""]]; [3i64, 0i64]"#,
    );
    assert_shows(
        "y n = StringSplit(a) maxsplit=1",
        &spaced,
        r#"[["a", "b  c"], ["", ""]]; [2i64, 0i64]"#,
    );
    assert_shows(
        "y n = StringSplit(a) delimiter=,",
        &[words(&[",a,,b"])],
        r#"[["", "a", "", "b"]]; [4i64]"#,
    );
}

#[test]
fn strings_are_matched_and_normalized() {
    assert_shows(
        r"y = RegexFullMatch(a) pattern=\w+\.org",
        &[words(&["a.org", "a.orgs", "é.org"])],
        "[True, False, False]",
    );
    assert_fails(
        "y = RegexFullMatch(a) pattern=a{2,1}",
        &[words(&["a"])],
        &["RegexFullMatch", "a{2,1}"],
    );
    let days = [words(&["Monday", "Été"])];
    assert_shows(
        "y = StringNormalizer(a) stopwords=['monday'] case_change_action=UPPER",
        &days,
        r#"["ÉTÉ"]"#,
    );
    assert_shows(
        "y = StringNormalizer(a) stopwords=['monday'] is_case_sensitive=1",
        &days,
        r#"["Monday", "Été"]"#,
    );
    assert_shows("y = StringNormalizer(a) stopwords=['monday','été']", &days, r#"[""]"#);
    assert_shows(
        "y = StringNormalizer(a) case_change_action=LOWER locale=C",
        &days,
        r#"["monday", "Été"]"#,
    );
}

#[test]
fn strings_are_cast() {
    assert_shows(
        "y = Cast(a) to=1",
        &[words(&["1e-5", "+INF", "nan", "3"])],
        "[1e-5f, inff, nanf, 3f]",
    );
    assert_shows(
        "y = Cast(a) to=7",
        &[words(&["100.5", "-9007199254740993"])],
        "[100i64, -9007199254740993i64]",
    );
    assert_shows("y = Cast(a) to=8", &[numbers("[0.1f, 2f, -inff]")], r#"["0.1", "2", "-INF"]"#);
    assert_fails("y = Cast(a) to=1", &[words(&["oak"])], &["\"oak\" is not a number"]);
}

#[test]
fn text_is_tokenized_counted_and_hashed() {
    let tokens = |rule: &str| format!("t = com.microsoft.Tokenizer(a) pad_value=# {rule}");
    let texts = [words(&["ab c-de", "x"])];
    assert_shows(
        &tokens(r"mincharnum=2 mark=1 tokenexp=\w+"),
        &texts,
        r##"[["\u{2}", "ab", "de", "\u{3}"], ["\u{2}", "\u{3}", "#", "#"]]"##,
    );
    assert_shows(
        &tokens(r"mincharnum=1 separators=['\s','-']"),
        &texts,
        r##"[["ab", "c", "de"], ["x", "#", "#"]]"##,
    );
    let counted = tokens(r"mincharnum=1 tokenexp=\w+;")
        + "y = TfIdfVectorizer(t) mode=TFIDF min_gram_length=1 max_gram_length=2 max_skip_count=1 \
        pool_strings=['oak','ash','oak','ash','ash','ash'] ngram_counts=[0,2] ngram_indexes=[1,0,2,3] weights=[1.0,10.0,100.0,1000.0]";
    assert_shows(
        &counted,
        &[words(&["oak ash ash elm", "oak"])],
        "[[20f, 1f, 200f, 1000f], [0f, 1f, 0f, 0f]]",
    );
    assert_shows(
        "y = com.microsoft.MurmurHash3(a) seed=3",
        &[words(&["foo", "", "héllo!"])],
        "[2419143978u32, 2247144487u32, 1605890272u32]",
    );
    assert_shows(
        "y = com.microsoft.MurmurHash3(a) positive=0",
        &[numbers("[3, -1]")],
        "[847579505, 1982413648]",
    );
}
