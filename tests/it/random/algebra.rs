//! Programs whose arithmetic the rules can cut, with random extents.

use std::collections::BTreeMap;

use super::draw::Generator;
use super::program::Value;
use super::rounding::Rounding;

/// Tensors, and then calls in which `$n` is the nth value. A tensor is an input `x`, a weight `w`, or
/// positive scales `p`. Of the names of its extents, `a` to `c` are short, `m` and `n` are anything,
/// and `u` to `w` are long. A call that starts with `+` sums, and one with `~` approximates.
#[rustfmt::skip]
const TEMPLATES: &[(&str, &[&str])] = &[
    ("x:m,u x:u,v x:v,a", &["+matmul($0, $1)", "+matmul($3, $2)"]),
    ("x:u,m x:v,u x:a,v", &["+matmul($1, $0)", "+matmul($2, $3)"]),
    ("x:u,v x:u,w x:v,a x:v,b", &["+matmul($1, $0, transpose_a=True)", "+matmul($4, $2)", "+matmul($4, $3)", "concatenate(($5, $6), axis=1)"]),
    ("x:u,v x:v,w x:w,a", &["+matmul($0, $1)", "multiply($3, 0.3f)", "+matmul($4, $2)"]),
    ("x:u,a x:a,v x:u,v x:v,b", &["+matmul($0, $1)", "subtract($2, $4)", "+matmul($5, $3)"]),
    ("x:a,w,u w:u,v w:v w:v,b", &["+matmul($0, $1)", "add($4, $2)", "+matmul($5, $3)"]),
    ("x:w,u w:u,v w:u,m w:m,v w:v", &["+matmul($0, $1)", "add($5, $4)", "+matmul($0, $2)", "+matmul($7, $3)", "multiply($8, 2f)", "add($6, $9)"]),
    ("x:m,u x:m,u w:u,n", &["+matmul($0, $2)", "+matmul($1, $2)", "subtract($3, $4)"]),
    ("x:m,u p:u p:u w:u,n", &["multiply($0, $1)", "add($4, $2)", "+matmul($5, $3)"]),
    ("x:a,w,u p:u p:u w:u,b", &["multiply($0, $1)", "add($4, $2)", "+matmul($5, $3)"]),
    ("x:m,u w:u,n p:n", &["+matmul($0, $1)", "nn.relu($3)", "multiply($4, $2)"]),
    ("x:2,w,u x:u,v x:v,a", &["+matmul($0, $1)", "reshape($3, newshape=[-3, 0])", "+matmul($4, $2)"]),
    ("x:1,a,13,9 w:a,a,3,3 w:a,a,1,1 p:a,1,1 w:a,1,1", &["+nn.conv2d($0, $1, padding=1)", "+nn.conv2d($0, $2)", "add($6, $4)", "multiply($0, $3)", "add($8, $5)", "add($7, $9)"]),
    ("x:1,a,16,17 w:u,a,3,3 w:b,u,1,1", &["+nn.conv2d($0, $1, padding=1)", "+nn.conv2d($3, $2)"]),
    ("x:a,m,u w:u,n w:n", &["+matmul($0, $1)", "add($3, $2)", "~tanh($4)", "take($5, -1, axis=1, mode=\"signed\")"]),
    ("x:u,m x:m,n", &["+matmul($0, $1)", "+nn.softmax($2)", "take($3, [5, 0, 5], axis=0)"]),
    ("x:1,a,15,16 w:m,a,3,3", &["+nn.conv2d($0, $1, padding=1)", "strided_slice($2, begin=[0, 4], end=[5, 16], strides=[1, 2], axes=[2, 3])"]),
    ("x:u,m w:m,a w:m,b w:a w:b", &["+matmul($0, $1)", "+matmul($0, $2)", "add($5, $3)", "add($6, $4)", "concatenate(($7, $8), axis=1)"]),
    ("x:a,m,n", &["+sum($0, axis=2)", "+sum($1, axis=0)"]),
    ("x:a,m,n", &["max($0, axis=1, keepdims=True)", "max($1, axis=2)"]),
    ("x:a,m,n", &["min($0, axis=1, keepdims=True)", "squeeze($1, axis=1)", "min($2, axis=0)"]),
    ("x:m,1,n", &["+mean($0, axis=1)"]),
    ("x:a,u,m w:m,n w:n", &["+matmul($0, $1)", "add($3, $2)", "+mean($4, axis=1)"]),
    ("x:m,1,n w:u,n", &["multiply($0, $1)", "+sum($2, axis=2)"]),
    ("x:1,m,8,14 w:u,m,1,1 w:u,1,1", &["+nn.conv2d($0, $1)", "add($3, $2)", "+nn.avg_pool2d($4, pool_size=2, strides=2)"]),
    ("x:1,u,9,8 w:a,u,1,1", &["+nn.avg_pool2d($0, pool_size=3, padding=1)", "+nn.conv2d($2, $1)"]),
    ("x:1,u,5,6 w:m,u,1,1", &["nn.upsampling($0, scale_h=2f, scale_w=3f)", "+nn.conv2d($2, $1)"]),
    ("x:1,u,5,6 w:m,u,1,1", &["+image.resize2d($0, size=[11, 12])", "+nn.conv2d($2, $1)"]),
    ("x:m,u w:u,n", &["repeat($0, repeats=3, axis=0)", "+matmul($2, $1)"]),
    ("x:m,n", &["+nn.softmax($0)", "~log($1)"]),
    ("x:m,n x:m,n", &["~exp($0)", "~exp($1)", "~multiply($2, $3)"]),
    ("p:m,n x:m,n", &["multiply($1, $1)", "~sqrt($2)", "add($3, $0)", "~sqrt($4)", "~divide(1f, $5)"]),
    ("x:m,n x:n", &["negative($1)", "add($0, $2)"]),
];

pub fn algebra(g: &mut Generator) -> Option<Value> {
    let ((tensors, calls), dtype) = (g.pick(TEMPLATES), g.float_type());
    let (mut extents, mut values) = (BTreeMap::new(), Vec::new());
    for (kind, names) in tensors.split(' ').filter_map(|tensor| tensor.split_once(':')) {
        let extent = |name: &'static str| {
            *extents.entry(name).or_insert_with(|| match name {
                "a" | "b" | "c" => g.short(),
                "m" | "n" => g.extent(),
                _ => name.parse().unwrap_or_else(|_| g.size(30, 70)),
            })
        };
        let shape: Vec<usize> = names.split(',').map(extent).collect();
        values.push(match kind {
            "x" => g.input(dtype, &shape),
            "w" => g.weight(dtype, &shape),
            _ => g.positive(dtype, &shape),
        });
    }
    for call in calls {
        let rounding = match &call[..1] {
            "+" => Rounding::Regrouped,
            "~" => Rounding::Approximate,
            _ => Rounding::Exact,
        };
        let fill = |text: String, (n, value): (usize, &Value)| {
            text.replace(&format!("${n}"), &value.to_string())
        };
        let text =
            values.iter().enumerate().rfold(call.trim_start_matches(['+', '~']).to_owned(), fill);
        values.push(g.program.call(rounding, text)?);
    }
    values.pop()
}
