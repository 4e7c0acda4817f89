//! Each way of computing a Fourier transform, against its definition.

use std::f64::consts::TAU;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tenon::{Array, Compiled, DType::*, Options};

use super::build::*;

const SIGNALS: usize = 2;

#[derive(Clone, Copy, Debug)]
struct Form {
    inverse: bool,
    onesided: bool,
}

const FORMS: [Form; 4] = [
    Form { inverse: false, onesided: false },
    Form { inverse: false, onesided: true },
    Form { inverse: true, onesided: false },
    Form { inverse: true, onesided: true },
];

impl Form {
    fn parts(self) -> usize {
        if self.onesided && !self.inverse { 1 } else { 2 }
    }

    fn line(self) -> String {
        format!("y = DFT(x length) inverse={} onesided={}", self.inverse as u8, self.onesided as u8)
    }

    fn signals(self, length: usize) -> Array {
        let points = if self.inverse && self.onesided { length / 2 + 1 } else { length };
        let mut random = StdRng::seed_from_u64(length as u64);
        let elements =
            (0..SIGNALS * points * self.parts()).map(|_| random.random_range(-1f32..1.0));
        Array::from_vec(&[SIGNALS, points, self.parts()], elements.collect()).unwrap()
    }

    /// One bin of one signal, as the sum that defines it.
    fn bin(self, signal: &[f32], length: usize, bin: usize) -> [f64; 2] {
        signal.chunks(self.parts()).enumerate().fold([0.0; 2], |sum, (point, value)| {
            let (real, imaginary) =
                (f64::from(value[0]), value.get(1).map_or(0.0, |&part| part.into()));
            let angle = (point * bin % length) as f64 * TAU / length as f64;
            let (sin, cos) = (if self.inverse { angle } else { -angle }).sin_cos();
            let copies =
                if self.onesided && !(2 * point).is_multiple_of(length) { 2.0 } else { 1.0 };
            let weight = if self.inverse { copies / length as f64 } else { 1.0 };
            [
                sum[0] + (real * cos - imaginary * sin) * weight,
                sum[1] + (real * sin + imaginary * cos) * weight,
            ]
        })
    }

    fn check(self, signals: &Array, length: usize, found: &Array) {
        let bins = if self.parts() == 1 { length / 2 + 1 } else { length };
        let parts = if self.inverse && self.onesided { 1 } else { 2 };
        assert_eq!(found.shape(), [SIGNALS, bins, parts]);
        let typical = (length as f64).powf(if self.inverse { -0.5 } else { 0.5 });
        let elements = signals.elements::<f32>().unwrap();
        for (nth, signal) in elements.chunks(elements.len() / SIGNALS).enumerate() {
            for bin in (0..bins).step_by(bins / 23 + 1).chain([bins - 1]) {
                for (part, expected) in self.bin(signal, length, bin)[..parts].iter().enumerate() {
                    let value = found.get((nth * bins + bin) * parts + part).to_f64();
                    let is_real =
                        self.parts() == 1 && part == 1 && (2 * bin).is_multiple_of(length);
                    assert!(
                        if is_real {
                            value == 0.0
                        } else {
                            (value - expected).abs() < 3e-6 * typical
                        },
                        "{self:?} of {length}, bin {bin}: {value}, expected {expected}"
                    );
                }
            }
        }
    }
}

#[test]
fn short_smooth_and_prime_lengths() {
    for (length, form) in
        [12, 1050, 4620, 2579].into_iter().flat_map(|length| FORMS.map(|form| (length, form)))
    {
        let (x, stated) = (form.signals(length), format!("{length}i64"));
        let model =
            model(vec![input_like("x", &x)], &[("length", &stated)], nodes(&form.line()), "y");
        form.check(&x, length, &compile(&model).run(std::slice::from_ref(&x)).unwrap()[0]);
    }
}

#[test]
fn a_length_that_is_an_input_compiles_once() {
    for form in [FORMS[1], FORMS[3]] {
        let inputs =
            vec![input("x", F32, &format!("batch n {}", form.parts())), input("length", I64, "")];
        let compiled = compile(&model(inputs, &[], nodes(&form.line()), "y"));
        let at_first = compiled.compilations();
        for length in [1, 7, 4096, 48_017] {
            let x = form.signals(length);
            let found = compiled.run(&[x.clone(), Array::scalar(length as i64)]).unwrap();
            form.check(&x, length, &found[0]);
        }
        assert_eq!(compiled.compilations(), at_first);
    }
}

/// The bins of an impulse at any point but 0 sum to 0, and those of one at 0 to the length.
#[test]
fn a_fast_transform_has_a_gradient() {
    let gradient = |extent: &str| -> Compiled {
        let model =
            model(vec![input("x", F32, &format!("1 {extent} 1"))], &[], nodes("y = DFT(x)"), "y");
        load(&model).unwrap().gradient(&["x"]).unwrap().compile(&Options::new()).unwrap()
    };
    for (extent, length) in [("1050", 1050), ("n", 2579)] {
        let x = Array::from_vec(&[1, length, 1], vec![1f32; length]).unwrap();
        let found = gradient(extent).run(&[x]).unwrap().remove(1);
        for (point, value) in found.scalars().enumerate() {
            let expected = if point == 0 { length as f64 } else { 0.0 };
            assert!((value.to_f64() - expected).abs() < 2e-6 * length as f64, "{point}: {value}");
        }
    }
}
