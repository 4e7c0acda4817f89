//! Numbers and tensors as literals.

use tenon_te::{Array, DType, Scalar};

/// A number token, taken apart.
pub(crate) struct Number<'a> {
    negative: bool,
    digits: &'a str,
    pub suffix: &'a str,
}

impl<'a> Number<'a> {
    pub(crate) fn new(token: &'a str) -> Self {
        let unsigned = token.trim_start_matches('-');
        let special = ["inf", "nan"].into_iter().find(|word| unsigned.starts_with(word));
        let length =
            special.map(str::len).or(unsigned.find(['b', 'f', 'i', 'u'])).unwrap_or(unsigned.len());
        let (digits, suffix) = unsigned.split_at(length);
        Self { negative: (token.len() - unsigned.len()) % 2 == 1, digits, suffix }
    }

    /// The value, if it is written as a whole number.
    pub(crate) fn integer(&self) -> Option<i128> {
        let magnitude: i128 =
            self.digits.parse().ok().filter(|_| !self.suffix.starts_with(['b', 'f']))?;
        Some(if self.negative { -magnitude } else { magnitude })
    }

    pub(crate) fn float(&self) -> f64 {
        let magnitude: f64 = self.digits.parse().unwrap_or(f64::NAN);
        if self.negative { -magnitude } else { magnitude }
    }

    /// The scalar that it stands for. A whole number without a suffix has the type `default`, or
    /// else the narrower of `int32` and `int64` that holds it.
    pub(super) fn scalar(&self, default: Option<DType>) -> Result<Scalar, String> {
        let dtype = match (self.suffix, self.integer()) {
            ("", None) if self.digits.contains(['.', 'e', 'E']) => {
                return Err(format!("a float needs a suffix: write `{}f`", self.digits));
            }
            ("", value) => {
                let is_small = value.is_some_and(|value| i32::try_from(value).is_ok());
                default.unwrap_or(if is_small { DType::I32 } else { DType::I64 })
            }
            ("f32", _) => DType::F32,
            ("i" | "i32", _) => DType::I32,
            (written, _) => {
                let dtype = DType::ALL.iter().find(|&&dtype| suffix(dtype) == written);
                *dtype.ok_or_else(|| format!("there is no type with the suffix `{written}`"))?
            }
        };
        let out_of_range = || format!("this number is not a value of {dtype}");
        if dtype.is_int() {
            let value = self.integer().ok_or_else(out_of_range)?;
            let scalar = Scalar::from_i64(dtype, value as i64);
            let read_back =
                if dtype.is_signed() { scalar.to_i64().into() } else { i128::from(scalar.bits()) };
            return if read_back == value { Ok(scalar) } else { Err(out_of_range()) };
        }
        let scalar = match (dtype, self.digits.parse::<f32>()) {
            // Going by way of a double would round twice.
            (DType::F32, Ok(magnitude)) => {
                Scalar::from(if self.negative { -magnitude } else { magnitude })
            }
            _ => Scalar::from_f64(dtype, self.float()),
        };
        let (found, meant) = (scalar.to_f64(), self.float());
        let is_lost = match self.digits {
            "nan" => !found.is_nan(),
            "inf" => found != meant,
            _ => !found.is_finite(),
        };
        if is_lost { Err(out_of_range()) } else { Ok(scalar) }
    }
}

fn suffix(dtype: DType) -> String {
    match dtype {
        DType::I32 => String::new(),
        DType::F32 => "f".to_owned(),
        _ => dtype
            .name()
            .replace("float", "f")
            .replace("uint", "u")
            .replace("int", "i")
            .replace('_', ""),
    }
}

fn scalar_text(value: Scalar) -> String {
    let digits = match value.dtype() {
        DType::Bool => return if value.get() { "True" } else { "False" }.to_owned(),
        _ if value.to_f64().is_nan() => "nan".to_owned(),
        _ => value.to_string(),
    };
    format!("{}{}", digits.strip_suffix(".0").unwrap_or(&digits), suffix(value.dtype()))
}

/// A tensor as a literal that reads back exactly, unless it is empty.
pub fn literal(array: &Array) -> String {
    rows(array, array.shape(), 0, usize::MAX, &mut { usize::MAX })
}

/// A tensor as a literal, with `...` in place of the middle of each axis if it is long.
pub fn abridged(array: &Array) -> String {
    const MOST_ELEMENTS: usize = 64;
    let at_each_end = match array.shape().iter().filter(|&&extent| extent > 1).count() {
        _ if array.len() <= MOST_ELEMENTS => usize::MAX,
        ..=1 => 4,
        2 => 2,
        _ => 1,
    };
    rows(array, array.shape(), 0, at_each_end, &mut { MOST_ELEMENTS })
}

/// The part of `array` that has this shape and starts at position `first`.
fn rows(
    array: &Array,
    shape: &[usize],
    first: usize,
    at_each_end: usize,
    budget: &mut usize,
) -> String {
    let Some((&extent, inner)) = shape.split_first() else {
        *budget = budget.saturating_sub(1);
        return scalar_text(array.get(first));
    };
    let (mut items, mut row) = (Vec::new(), 0);
    while row < extent && !array.is_empty() {
        if *budget == 0 || (row == at_each_end && extent - row > at_each_end + 1) {
            items.push("...".to_owned());
            row = if *budget == 0 { extent } else { extent - at_each_end };
        } else {
            items.push(rows(
                array,
                inner,
                first + row * inner.iter().product::<usize>(),
                at_each_end,
                budget,
            ));
            row += 1;
        }
    }
    format!("[{}]", items.join(", "))
}
