//! `dft` and `stft`.

use super::{Transform, fourier};
use crate::ops::Window;
use crate::ops::prelude::*;

attributes! {
    /// The discrete Fourier transform along the last axis, as a pair of its real and imaginary parts.
    pub(crate) struct Dft = "dft" {
        /// Whether it is the inverse transform, which divides by the length.
        inverse: bool = false,
    }
}

impl Operator for Dft {
    fn relation(&self, solver: &mut Solver) -> Related {
        let real = solver.float_tensor(0)?;
        solver.require_type(1, real)?;
        let length = &real.shape[resolve_axis(-1, real.rank())?];
        solver.require_non_negative(&(length - 1), "the signal has no points")?;
        Ok(Type::tuple([real.clone(), real.clone()]))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.try_compose(operands, |builder, [real, imaginary]| {
            let transform = if self.inverse { Transform::Inverse } else { Transform::Forward };
            let signal = builder.stack(&[real, imaginary], -1);
            let spectrum = fourier(signal, 2, &signal.dim(-2), transform, false)?;
            Ok(builder.tuple(&[0, 1].map(|part| spectrum.pick(-1, part))))
        })
    }
}

attributes! {
    /// The Fourier transforms of the frames of signals of shape (batch, points), each multiplied by
    /// `window`. The signals are not padded. The result is (batch, bin, frame, part).
    pub(crate) struct Stft = "stft" {
        /// The length of a frame.
        n_fft: i64,
        /// The distance between frames.
        hop_length: i64,
        /// The length of the window, which must be `n_fft`.
        win_length: i64,
        /// Whether the result is divided by the square root of `n_fft`.
        normalized: bool = false,
        /// Whether it has only the bins up to half the length.
        onesided: bool = true,
    }
}

impl Stft {
    fn frame(&self) -> Result<Window, TypeError> {
        Ok(Window::for_each_axis(&[self.n_fft.into()], &[self.hop_length], &[], &[])?.remove(0))
    }
}

impl Operator for Stft {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.float_tensor(0)?;
        let (x, window) = (solver.tensor_of_rank(0, 2)?, solver.tensor_of_rank(1, 1)?);
        require!(self.win_length == self.n_fft, "a win_length other than n_fft is not supported");
        let frames = self.frame()?.checked_count(solver, &x.shape[1], false)?;
        solver.require_extent(window, 0, self.n_fft)?;
        let bins = if self.onesided { self.n_fft / 2 + 1 } else { self.n_fft };
        Ok(x.with_shape(vec![x.shape[0].clone(), bins.into(), frames, 2.into()]).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.try_compose(operands, |builder, [x, window]| {
            let (frame, wide) = (self.frame()?, x.widen());
            let starts = builder.iota(&frame.count(&x.dim(1), false)) * frame.stride;
            let frames = wide.take(starts.unsqueeze(1) + builder.iota(&frame.size), 1);
            let scale = if self.normalized { (self.n_fft as f64).sqrt().recip() } else { 1.0 };
            let window =
                window.cast(wide.dtype()).reshape(std::slice::from_ref(&frame.size)) * scale;
            let transform =
                if self.onesided { Transform::ForwardToHalf } else { Transform::Forward };
            let spectra =
                fourier((frames * window).unsqueeze(3), 1, &frame.size, transform, false)?;
            Ok(spectra.move_axis(1, 2).cast(x.dtype()))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Dft>("dft(real, imaginary)")
            .gives(
                "dft([1f, 2f, 4f], [3f, 1f, 7f])",
                "([7f, -7.196152f, 3.196152f], [11f, 0.7320508f, -2.732051f])",
            )
            .gives("dft([[1f, 5f]], [[4f, 2f]], inverse=True)", "([[3f, -2f]], [[3f, 1f]])"),
    );
    registry.add(
        Definition::new::<Stft>("stft(x, window)")
            .gives("stft([[1f, 2f, 4f, 8f, 3f]], [1f, 2f, 3f], n_fft=3, hop_length=2, win_length=3, normalized=True)", "[[[[9.814955f, 0f], [16.74316f, 0f]], [[-4.041451f, 4f], [-4.907477f, -3.5f]]]]")
            .fails("stft([[1f, 2f]], [1f], n_fft=2, hop_length=1, win_length=1)", "win_length"),
    );
}
